"""`jit(f, compile_with_MAX=True)`: subgraphs on Modular's MAX engine, by its public graph API."""

import importlib.util
import os

from numbajit.errors import caller, error

# MAX reads these when it is imported, and sends reports unless they are 0.
_REPORTS = "MODULAR_TELEMETRY_ENABLED", "MODULAR_CRASH_REPORTING_ENABLED"


def require_max() -> None:
    for name in _REPORTS:
        os.environ.setdefault(name, "0")
    try:
        # Any folder that is called "max" would pass for the package itself.
        is_installed = importlib.util.find_spec("max.graph") is not None
    except ImportError:
        is_installed = False
    if not is_installed:
        raise error(
            ImportError,
            "compile_with_MAX=True needs Modular's MAX. Install it with `pip install max`, or with "
            '`pip install ".[max]"` in a checkout of numbajit.',
            caller(),
        )
