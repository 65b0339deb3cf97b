"""`udf`: Python functions of a dataframe's rows, compiled, over Arrow memory."""

from numbajit.dataframe.functions import udf
from numbajit.dataframe.language.nulls import NA

__all__ = ["NA", "udf"]
