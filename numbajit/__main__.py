"""`python -m numbajit demo | info | cache [--clear]`"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import numbajit
from numbajit.commands import cache, demo, info
from numbajit.errors import Error


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    summary = "Python functions as GPU kernels, which also run natively on the CPU."
    parser = argparse.ArgumentParser("python -m numbajit", description=summary)
    parser.add_argument("--version", action="version", version=f"numbajit {numbajit.__version__}")
    parser.set_defaults(run=parser.print_help)
    commands = parser.add_subparsers(title="commands")
    for name, module in (("demo", demo), ("info", info), ("cache", cache)):
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        if module is cache:
            command.add_argument("--clear", action="store_true", help="remove every entry")
    options = vars(parser.parse_args(arguments))
    try:
        return options.pop("run")(**options) or 0
    except Error as problem:
        print(f"numbajit: {problem.args[0]}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
