"""The global generators of Python, NumPy and torch, from which many agents and buffers draw."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def seed_globally(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    # A buffer of NumPy arrays is audited without loading torch.
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed % 2**63)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed them, and give the caller its own back."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(), torch.get_rng_state() if torch else None
    seed_globally(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(states[2])
