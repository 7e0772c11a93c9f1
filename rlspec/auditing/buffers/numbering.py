"""The numbers that an audit stores, made from an item's own so that every field of a row can be traced.

They begin plain, to be read at a glance: state s is observed as [s, s + 1/2], and the step from it has
action 100 + s and reward s. Lossy storage keeps those, so a program can go on to awkward ones.
"""

import numpy as np

# Smallest first: a sum of rewards is judged by the largest reward so far.
SCALES = (1e-9, 1.0, 1e6)
# Seven, so that each of a few environments meets them all.
_SIGNS = (1, -1, 1, 0, -1, 1, -1)
# Beyond a byte and float16's whole numbers, but within an int16.
_LARGE_ACTION = 5000


def single(value: float) -> float:
    return float(np.float32(value))


def awkward(number: int, scale: float) -> float:
    """Zero, or a fraction of either sign that needs all of float32's digits."""
    return single(_SIGNS[number % len(_SIGNS)] * (number + 0.1) * scale)


class States:
    """Each state keeps the numbers that it was given when it was first reached."""

    def __init__(self, continuous: bool) -> None:
        self.continuous, self.largest_reward = continuous, 0.0
        self.scale: float | None = None
        self.observation: dict[int, list[float]] = {}
        self.action: dict[int, float | list[float]] = {}
        self.reward: dict[int, float] = {}

    def new(self) -> int:
        state = len(self.reward) + 1
        reward, seen, action = float(state), state + 0.5, 100.0 + state
        if self.scale is not None:
            reward = seen = awkward(state, self.scale)
            action = -reward if self.continuous else (_LARGE_ACTION + state) * bool(reward)
        self.observation[state], self.reward[state] = [state, seen], reward
        self.action[state] = [action, state + 0.25] if self.continuous else action
        self.largest_reward = max(self.largest_reward, abs(reward))
        return state
