"""The floating-point formats that candidates are checked in."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

type NumpyArray = NDArray[Any]


@dataclass(frozen=True)
class Format:
    name: str
    bits: int  # of the significand
    largest: float

    @property
    def roundoff(self) -> float:
        return 2.0**-self.bits

    @cached_property
    def numpy(self) -> Any:
        if self.name == "bfloat16":
            from ml_dtypes import bfloat16

            return bfloat16
        return np.dtype(self.name)

    def round(self, array: NumpyArray) -> NumpyArray:
        """The nearest numbers of this format, held in float64."""
        return array.astype(self.numpy).astype(np.float64)


FLOAT64 = Format("float64", 53, float(np.finfo(np.float64).max))
FLOAT32 = Format("float32", 24, float(np.finfo(np.float32).max))
BFLOAT16 = Format("bfloat16", 8, (2 - 2.0**-7) * 2.0**127)
FORMATS = {format.name: format for format in (FLOAT64, FLOAT32, BFLOAT16)}


def format_named(dtype: object) -> Format:
    # torch.float32, numpy.float32 and "float32" all end in the format's name.
    name = str(getattr(dtype, "__name__", dtype)).rpartition(".")[2]
    if name not in FORMATS:
        raise ValueError(f"dtype is one of {', '.join(FORMATS)}, not {dtype!r}")
    return FORMATS[name]
