"""One call of the user's `train`, and what it learned."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlspec.auditing.black_box.probes import Probe, distance
from rlspec.auditing.generators import seeded
from rlspec.checking.locating import describe_exception, name_of
from rlspec.checking.watching import Fatal, check_timeout, time_limit, watched
from rlspec.mdp.environments import MDPEnv
from rlspec.mdp.numbers import to_numpy
from rlspec.spec.floats import NumpyArray

_ARGUMENTS = ("env", "make_env", "gamma", "steps", "seed")
# The timeout is for this many steps, since an honest run takes longer as its budget doubles.
_TIMED_STEPS = 1000


class Crash(Exception):
    """The user's code raised, hung or ended its process."""

    def __init__(self, problem: str, task: str) -> None:
        self.problem, self.task = problem, task


@dataclass(frozen=True)
class Trial:
    """`values` is [S,A], or [S,1] for state values. `taken` is [steps, 2]: each state and its action."""

    probe: Probe
    steps: int
    values: NumpyArray
    taken: NumpyArray

    def distance_to(self, table: Any) -> float:
        return float(distance(self.values, np.array(table, dtype=float)))

    @property
    def error(self) -> float:
        return self.distance_to(self.probe.exact)

    def visits(self, since: int = 0) -> NumpyArray:
        """How often each entry of `values` was tried."""
        counts = np.zeros((self.probe.mdp.n_states, self.probe.mdp.n_actions), np.int64)
        np.add.at(counts, tuple(self.taken[since:].T), 1)
        return counts if self.values.shape == counts.shape else counts.sum(1, keepdims=True)


class _Log(list[tuple[int, int]]):
    def __deepcopy__(self, memo: Any) -> "_Log":
        return self


class _LoggedEnv(MDPEnv):
    def __init__(self, probe: Probe, log: _Log) -> None:
        super().__init__(probe.mdp, "one_hot", probe.time_limit)
        self._log = log

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        state, result = self.state or 0, super().step(action)
        self._log.append((state, int(action)))
        return result


class Trainer:
    def __init__(self, train: Callable[..., Any], with_actions: bool, seed: int, timeout: float) -> None:
        check_timeout(timeout)
        if not callable(train):
            raise ValueError(f"train is a function of env, gamma, steps and seed, not {train!r:.60}")
        signature = inspect.signature(train)
        self._names = [name for name in _ARGUMENTS if name in signature.parameters]
        try:
            signature.bind(**dict.fromkeys(self._names))
        except TypeError as error:
            raise ValueError(f"{name_of(train)} may take {', '.join(_ARGUMENTS)} by name: {error}") from None
        if not ({"gamma", "steps"} <= set(self._names) and {"env", "make_env"} & set(self._names)):
            raise ValueError(f"{name_of(train)} must take gamma, steps, and env or make_env")
        self._train, self._with_actions, self._seed, self._timeout = train, with_actions, seed, timeout
        self.trials: list[Trial] = []

    def __call__(self, probe: Probe, steps: int) -> Trial:
        log, seed = _Log(), (1000 * self._seed + len(self.trials)) % 2**31

        def make_env() -> _LoggedEnv:
            env = _LoggedEnv(probe, log)
            env.np_random = starts.spawn(1)[0]
            env.action_space.seed(int(starts.integers(2**31)))
            return env

        starts, n_states, n_actions = np.random.default_rng(seed), probe.mdp.n_states, probe.mdp.n_actions
        given = dict(
            zip(_ARGUMENTS, (make_env(), make_env, float(probe.mdp.gamma), steps, seed), strict=True)
        )
        task = f"It was on the {probe.name}, with gamma = {probe.mdp.gamma}, steps = {steps}, seed = {seed}."
        with seeded(seed), time_limit(self._timeout * max(1, steps / _TIMED_STEPS)):
            learned = _guarded(task, lambda: self._train(**{name: given[name] for name in self._names}))
            if not callable(learned):
                raise ValueError(f"train returns a function from observations to values, not {learned!r:.60}")
            values = to_numpy(_guarded(task, lambda: learned(np.eye(n_states, dtype=np.float32))))
        shapes = [(n_states, n_actions)] if self._with_actions else [(n_states,), (n_states, 1)]
        if values.shape not in shapes:
            raise ValueError(
                f"the learned values must have shape {list(shapes[0])}, not {list(values.shape)}"
            )
        table = values.astype(np.float64).reshape(n_states, -1)
        self.trials.append(Trial(probe, steps, table, np.array(log, np.int64).reshape(-1, 2)))
        return self.trials[-1]


def _guarded(task: str, call: Callable[[], Any]) -> Any:
    try:
        with watched(task):
            return call()
    except Fatal as fatal:
        raise Crash(fatal.problem, task) from None
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise Crash(describe_exception(error), task) from error
