"""The paths under which programs look for the classes of device arrays and streams."""

from numbajit.cuda.cudadrv import devicearray, driver, error

__all__ = ["devicearray", "driver", "error"]
