"""CUDA devices, streams and memory, on `cuda.bindings`. Importing starts nothing."""
