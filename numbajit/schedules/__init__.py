"""How elementwise and reduction work is laid over threads.

Each module holds kernels, written in the kernel language, and the rules that size them. The rules
read only shapes, strides, dtypes and alignment.
"""
