"""The runs' random numbers, by SplitMix64.

Any draw of any run can be had directly, so no result depends on the device, the threads or the chunks.
"""

import torch
from torch import Tensor

STRIDE = 0x9E3779B97F4A7C15
ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
BITS = 24
# What each draw of a step decides. EXTRA is whether to explore, or which sample to replay.
DRAWS = 5
ACTION, NEXT_STATE, RESTART, START, EXTRA = range(DRAWS)


def uniforms(keys: Tensor, step: int) -> Tensor:
    """The draws [DRAWS, B] in [0, 1) of one step, on any device."""

    def signed(number: int) -> int:
        return (number + 2**63) % 2**64 - 2**63

    def shifted(z: Tensor, bits: int) -> Tensor:
        return (z >> bits) & ((1 << (64 - bits)) - 1)

    counters = torch.arange(step * DRAWS, (step + 1) * DRAWS, device=keys.device)
    z = keys + counters[:, None] * signed(STRIDE)
    for bits, factor in ROUNDS:
        z = (z ^ shifted(z, bits)) * signed(factor)
    return shifted(z, 64 - BITS).double() * 2.0**-BITS
