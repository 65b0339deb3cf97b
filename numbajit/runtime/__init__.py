"""`Kernel`: bind the arguments, specialise, look up, launch."""
