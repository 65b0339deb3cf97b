from tracing.conftest import matches_small_arrays, torch_on, xp  # noqa: F401
