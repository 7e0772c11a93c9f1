"""Half-precision inputs are computed in float32."""

import torch
from torch import Tensor


def widened(array: Tensor) -> Tensor:
    dtype = array.dtype
    return array if dtype is torch.float32 or dtype is torch.float64 else array.float()


def widened_together(*arrays: Tensor) -> list[Tensor]:
    """In one dtype, for torch's matrix products, which do not promote."""
    dtype = torch.float64 if any(array.dtype is torch.float64 for array in arrays) else torch.float32
    return [array if array.dtype is dtype else array.to(dtype) for array in arrays]
