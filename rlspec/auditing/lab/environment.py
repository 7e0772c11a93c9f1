"""The scripted environment. Every observation is new, so a row of a batch names its transition."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlspec.auditing.lab.scripts import Script
from rlspec.spec.floats import NumpyArray

OBSERVATION_SIZE = 2
UNKNOWN = -1
_MOST_STATES = 50_000


def observation_of(state: int) -> NumpyArray:
    """Never zero, so that an unwritten slot of a buffer is no state, and no cast to integers survives."""
    return np.array([state + 1, state % 7 + 0.5], dtype=np.float32)


def states_in(observations: NumpyArray) -> NumpyArray:
    """The state of each row, or UNKNOWN."""
    states = np.fmin(np.fmax(observations[..., 0], 0), _MOST_STATES).astype(np.int64) - 1
    genuine = (observations[..., 0] == states + 1) & (observations[..., 1] == states % 7 + 0.5)
    return np.where(genuine, states, UNKNOWN)


class Step(NamedTuple):
    """`number` counts the steps of all environments together, and `age` those since the last reset."""

    number: int
    state: int
    action: Any
    reward: float
    next_state: int
    terminated: bool
    truncated: bool
    env: int
    age: int

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated


@dataclass
class Journal:
    """All that the environments of one case did.

    steps      by the state that they left
    following  by the number of a step, the next one of the same environment, in any episode
    starts     the states that a reset gave after a step
    overrun    the first step after which an ended episode was stepped again
    logged     how many of the steps the lab took itself, for its dataset
    """

    script: Script
    states: int = 0
    steps: dict[int, Step] = field(default_factory=dict)
    following: dict[int, Step] = field(default_factory=dict)
    starts: set[int] = field(default_factory=set)
    overrun: Step | None = None
    logged: int = 0

    def new_state(self) -> int:
        self.states += 1
        if self.states >= _MOST_STATES:
            raise RuntimeError(f"the agent is still collecting after {_MOST_STATES:,} observations")
        return self.states - 1

    def __deepcopy__(self, memo: Any) -> "Journal":
        return self


class ScriptedEnv(gym.Env[Any, Any]):
    """Episodes end where the script says, whatever the actions, resets and seeds."""

    def __init__(self, journal: Journal, action_space: gym.Space[Any], number: int) -> None:
        self.observation_space = gym.spaces.Box(0, _MOST_STATES, (OBSERVATION_SIZE,), np.float32)
        self.action_space = action_space
        self.action_space.seed(journal.script.seed + number)
        self._journal, self._number = journal, number
        self._state, self._taken, self._age = UNKNOWN, 0, 0
        self._last: Step | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[NumpyArray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._age = self._journal.new_state(), 0
        if self._last:
            self._journal.starts.add(self._state)
        return observation_of(self._state), {}

    def step(self, action: Any) -> tuple[NumpyArray, float, bool, bool, dict[str, Any]]:
        if self._state == UNKNOWN:
            raise gym.error.ResetNeeded("call reset() before step()")
        journal, last = self._journal, self._last
        if last and last.ended and last.next_state == self._state:
            journal.overrun = journal.overrun or last
        taken, reached = self._read(action), journal.new_state()
        terminated, truncated = journal.script.flags(self._number, self._taken)
        reward = journal.script.reward(len(journal.steps), self._state, reached, terminated)
        step = Step(
            len(journal.steps),
            self._state,
            taken,
            reward,
            reached,
            terminated,
            truncated,
            self._number,
            self._age,
        )
        journal.steps[step.state] = step
        if last:
            journal.following[last.number] = step
        self._state, self._taken, self._age, self._last = reached, self._taken + 1, self._age + 1, step
        return observation_of(reached), reward, terminated, truncated, {}

    def _read(self, action: Any) -> Any:
        numbers = np.ravel(action.tolist() if hasattr(action, "tolist") else action).tolist()
        space = self.action_space
        if isinstance(space, gym.spaces.Discrete):
            if len(numbers) == 1 and numbers[0] in range(int(space.n)):
                return int(numbers[0])
        elif (len(numbers),) == space.shape:
            return tuple(numbers)
        raise ValueError(f"the action {action!r} is not in {space}")
