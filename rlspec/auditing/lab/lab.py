"""What an agent is built from, and one run of it."""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rlspec.auditing.lab.environment import Journal, ScriptedEnv, observation_of, states_in
from rlspec.auditing.lab.options import Options
from rlspec.auditing.lab.scripts import PERIOD, Script
from rlspec.auditing.lab.tables import TARGET, Backward, Layout, Recorder, Sheet, Table
from rlspec.checking.locating import describe_exception
from rlspec.checking.watching import Fatal, watched
from rlspec.spec.floats import NumpyArray

N_ACTIONS, ACTION_SIZE = 3, 2
_AUTORESETS = {"next_step": "NextStep", "same_step": "SameStep", "disabled": "Disabled"}


class Lab:
    """The argument of `one_update`. Every option, declared or not, is an attribute too: `lab.gamma`.

    steps     how many steps to collect from each environment
    rollouts  `steps` in one or two parts, for an agent that can be reset from outside between them
    capacity  a size for a replay buffer, in steps of each environment. Some cases wrap it
    updates   how many gradient steps show the declared schedules
    """

    def __init__(self, script: Script, options: Options, layouts: dict[str, Layout]) -> None:
        self.options, self.seed, self.steps = options, script.seed, len(script.ends)
        first = self.steps // 2
        self.rollouts = (first, self.steps - first) if script.interrupted and first else (self.steps,)
        self.capacity = max(self.steps * 2 // 3, options.n_step + 1) if script.wraps else 2 * self.steps
        period = max(options.target_period or bool(options.tau), options.policy_delay or 0)
        self.updates = 2 * period + 2 if period else 1
        self._journal = Journal(script)
        self._recorder = Recorder(self._journal, layouts)
        self._tables: dict[str, Table] = {}
        self._envs = 0

    def __getattr__(self, name: str) -> Any:
        if name not in Options.__dataclass_fields__:
            raise AttributeError(f"the lab has no {name!r}")
        return getattr(self.options, name)

    @cached_property
    def env(self) -> gym.Env[Any, Any]:
        """One environment, with no autoreset."""
        return self.make_env()

    @cached_property
    def action_space(self) -> gym.Space[Any]:
        return self._action_space()

    def make_env(self) -> gym.Env[Any, Any]:
        """One more environment, whose episodes end at other steps."""
        self._envs += 1
        return ScriptedEnv(self._journal, self._action_space(), self._envs - 1)

    def envs(self, count: int = 2, autoreset: str = "next_step") -> gym.vector.VectorEnv[Any, Any, Any]:
        if autoreset not in _AUTORESETS:
            raise ValueError(f"autoreset is one of {', '.join(_AUTORESETS)}, not {autoreset!r}")
        envs = gym.vector.SyncVectorEnv([self.make_env] * count, autoreset_mode=_AUTORESETS[autoreset])
        envs.action_space.seed(self.seed)
        return envs

    def table(self, role: str) -> Table:
        if role not in self._recorder.layouts:
            raise LookupError(f"there is no table {role!r}; there are: {', '.join(self._recorder.layouts)}")
        if role not in self._tables:
            self._tables[role] = Table(self._recorder, role)
        return self._tables[role]

    def weights(self, observations: Any) -> torch.Tensor:
        """Planted importance weights, one for each observation, to stand for a prioritised buffer's."""
        states = states_in(np.array(observations.tolist()))
        return torch.tensor(self._journal.script.importance()[states % PERIOD], dtype=torch.float32)

    def masks(self, observations: Any) -> torch.Tensor:
        """Which actions each observation allows, for `masked=True`. The environment takes any."""
        states = states_in(np.array(observations.tolist()))
        return torch.tensor(self._journal.script.allowed(N_ACTIONS)[states % PERIOD])

    @cached_property
    def dataset(self) -> dict[str, NumpyArray]:
        """`steps` logged transitions in order, as arrays."""
        env, first = self.make_env(), len(self._journal.steps)
        ended = True
        for _ in range(self.steps):
            if ended:
                env.reset()
            ended = any(env.step(env.action_space.sample())[2:4])
        steps = list(self._journal.steps.values())[first:]
        return {
            "observations": np.stack([observation_of(step.state) for step in steps]),
            "actions": np.array([s.action for s in steps], np.float32 if self.continuous else np.int64),
            "rewards": np.array([step.reward for step in steps], np.float32),
            "next_observations": np.stack([observation_of(step.next_state) for step in steps]),
            "terminated": np.array([step.terminated for step in steps]),
            "truncated": np.array([step.truncated for step in steps]),
        }

    def _action_space(self) -> gym.Space[Any]:
        if not self.options.continuous:
            return gym.spaces.Discrete(N_ACTIONS, seed=self.seed)
        return gym.spaces.Box(*self.options.bounds, (ACTION_SIZE,), np.float32, seed=self.seed)


@dataclass(eq=False)
class Run:
    """What one call of `one_update` did. `weights` are the parameters as it left them."""

    script: Script
    journal: Journal
    recorder: Recorder
    backwards: list[Backward]
    weights: dict[Sheet, NumpyArray]
    crash: str | None

    @cached_property
    def frontiers(self) -> list[int]:
        return sorted({backward.frontier for backward in self.backwards})

    @cached_property
    def _trained(self) -> list[Sheet]:
        reached = {call.sheet for backward in self.backwards for call in backward.gradients}
        return sorted(reached, key=lambda sheet: (sheet.copy < 0, sheet.copy))

    def sheet(self, role: str, backward: Backward) -> Sheet:
        """Who played `role`: the table in training is online, and its last-called sibling the target."""
        family = role.removesuffix(TARGET)
        online = next((sheet for sheet in self._trained if sheet.role == family), Sheet(family))
        if role == family:
            return online
        called = (self.recorder.calls[i].sheet for i in reversed(range(backward.calls)))
        return next((s for s in called if s != online and s.role in (role, family)), Sheet(role))

    def reaching(self, sheet: Sheet) -> list[Backward]:
        return [b for b in self.backwards if any(call.sheet == sheet for call in b.gradients)]

    def applied(self, sheet: Sheet, backward: Backward) -> bool:
        """Whether the parameter moved before this pass's gradient was cleared."""
        for later in self.backwards[self.backwards.index(backward) + 1 :]:
            if not np.array_equal(later.weights[sheet], backward.weights[sheet]):
                return True
            if sheet not in later.uncleared:
                return False
        return not np.array_equal(self.weights[sheet], backward.weights[sheet])

    def between_steps(self, sheet: Sheet, backward: Backward) -> int:
        """How many passes share a step of the optimiser with this one. A loss may be divided by that."""
        return self._sharing[sheet, backward.weights[sheet].tobytes()]

    @cached_property
    def _sharing(self) -> Counter[tuple[Sheet, bytes]]:
        reached = ((b, sheet) for b in self.backwards for sheet in {call.sheet for call in b.gradients})
        return Counter((sheet, backward.weights[sheet].tobytes()) for backward, sheet in reached)


def settled(options: Options, script: Script) -> Options:
    return replace(options, gamma=script.gamma, lam=script.lam)


def run_case(
    one_update: Callable[[Lab], object], script: Script, options: Options, layouts: dict[str, Layout]
) -> Run:
    lab, crash = Lab(script, settled(options, script), layouts), None
    with seeded(script.seed), torch.inference_mode(False), torch.enable_grad():
        try:
            with watched(script):
                one_update(lab)
        except (KeyboardInterrupt, Fatal):
            raise
        except BaseException as error:
            crash = describe_exception(error)
    recorder = lab._recorder
    return Run(script, lab._journal, recorder, list(recorder.backwards.values()), recorder.weights(), crash)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, and give the caller its own back."""
    python, numpy, generator = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(generator)
