"""CUDA devices, streams, events and memory, on `cuda.bindings`. Importing starts nothing."""
