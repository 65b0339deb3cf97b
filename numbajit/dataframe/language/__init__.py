"""What runs inside the kernel of a `udf`."""
