"""The argument of `one_update`."""

from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rlspec.auditing.lab.environment import ScriptedEnv, observation_of, states_in
from rlspec.auditing.lab.options import Options
from rlspec.auditing.lab.recorder import Recorder
from rlspec.auditing.lab.scripts import PERIOD
from rlspec.auditing.lab.tables import Table
from rlspec.spec.floats import NumpyArray

N_ACTIONS, ACTION_SIZE = 3, 2
_AUTORESETS = {"next_step": "NextStep", "same_step": "SameStep", "disabled": "Disabled"}


class Lab:
    """What an agent is built from. Every option, declared or not, is an attribute too: `lab.gamma`.

    steps     how many steps to collect from each environment
    rollouts  `steps` in one or two parts, for an agent that can be reset from outside between them
    capacity  a size for a replay buffer, in steps of each environment. Some cases wrap it
    updates   how many gradient steps to take: enough to show the declared schedules
    """

    def __init__(self, recorder: Recorder, options: Options) -> None:
        self._recorder, self._journal, script = recorder, recorder.journal, recorder.journal.script
        self.options, self.seed, self.steps = options, script.seed, len(script.ends)
        first = self.steps // 2
        self.rollouts = (first, self.steps - first) if script.interrupted and first else (self.steps,)
        self.capacity = max(self.steps * 2 // 3, options.n_step + 1) if script.wraps else 2 * self.steps
        # An agent may delay its targets by the published two updates, and not declare it.
        usual = (1 + options.delays_targets) * bool(options.tau)
        period = max(options.target_period or usual, options.policy_delay or 0)
        self.updates = max(2 * period + 2 if period else 1, options.updates)
        self.undeclared: dict[str, None] = {}
        self._tables: dict[str, Table] = {}
        self._envs = 0

    def __getattr__(self, name: str) -> Any:
        if name not in Options.__dataclass_fields__:
            raise AttributeError(f"the lab has no {name!r}")
        if (value := getattr(self.options, name)) is None:
            self.undeclared[name] = None
        return value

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
        self._journal.logged = len(steps)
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
