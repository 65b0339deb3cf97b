"""The names that kernels call, as light stubs. `numbajit.language` implements them."""
