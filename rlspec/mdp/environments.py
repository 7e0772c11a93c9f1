"""MDPs from and to Gymnasium environments."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from rlspec.mdp.model import MDP
from rlspec.mdp.numbers import Number

# Wrappers that override `step` and leave actions, rewards and termination as they are.
TRANSPARENT_WRAPPERS = {
    "HumanRendering",
    "Monitor",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
}


class MDPEnv(gymnasium.Env[Any, Any]):
    """Samples an MDP. With "one_hot" observations the space is a float32 Box, and otherwise Discrete."""

    def __init__(self, mdp: MDP, observations: str = "discrete", time_limit: int | None = None) -> None:
        if observations not in ("discrete", "one_hot"):
            raise ValueError(f'observations must be "discrete" or "one_hot", not {observations!r}')
        if time_limit is not None and not (isinstance(time_limit, int | np.integer) and time_limit >= 1):
            raise ValueError(f"time_limit must be a positive number of steps or None, not {time_limit!r}")
        self.mdp, self.time_limit = mdp, None if time_limit is None else int(time_limit)
        self.action_space = gymnasium.spaces.Discrete(mdp.n_actions)
        self.observation_space = (
            gymnasium.spaces.Discrete(mdp.n_states)
            if observations == "discrete"
            else gymnasium.spaces.Box(0, 1, (mdp.n_states,), np.float32)
        )
        self.spec = EnvSpec(
            "rlspec/MDP-v0",
            f"{__name__}:MDPEnv",
            max_episode_steps=self.time_limit,
            kwargs={"mdp": mdp, "observations": observations, "time_limit": time_limit},
        )
        self.state: int | None = None
        self._one_hot, self._steps = observations == "one_hot", 0
        self._start = np.cumsum([float(probability) for probability in mdp.start])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int(self._start.searchsorted(self.np_random.random() * self._start[-1], side="right"))
        self._steps = 0
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.state is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        if not (hasattr(action, "__index__") and np.ndim(action) == 0 and 0 <= action < self.mdp.n_actions):
            raise ValueError(f"the action {action!r} is not one of 0 to {self.mdp.n_actions - 1}")
        chance = self.np_random.random()
        for outcome in self.mdp.outcomes[self.state][action]:
            if (chance := chance - float(outcome.probability)) < 0:
                break
        self.state, self._steps = outcome.next_state, self._steps + 1
        truncated = self.time_limit is not None and self._steps >= self.time_limit
        return self._observation(), float(outcome.reward), outcome.terminated, truncated, {}

    def _observation(self) -> Any:
        if not self._one_hot:
            return self.state
        observation = np.zeros(self.mdp.n_states, np.float32)
        observation[self.state] = 1
        return observation


def mdp_of(env: gymnasium.Env[Any, Any] | str, gamma: Number) -> MDP:
    core: Any = _unwrapped(_made(env) if isinstance(env, str) else env)
    if isinstance(core, MDPEnv):
        return core.mdp.replace(gamma=gamma)
    if not hasattr(core, "P"):
        raise ValueError(
            f"{type(core).__name__} has no table `P` of transitions, as toy-text environments do"
        )
    if getattr(core, "fickle_passenger", False):
        raise ValueError("Taxi's fickle passenger is not in its table `P`, so the MDP would be another one")
    try:
        outcomes = [[core.P[s][a] for a in range(len(core.P[s]))] for s in range(len(core.P))]
    except (LookupError, TypeError):
        raise ValueError("`P[state][action]` must be a list of outcomes, with both counted from 0") from None
    return MDP(outcomes, gamma, getattr(core, "initial_state_distrib", 0), **_labels(core))


def _made(env_id: str) -> gymnasium.Env[Any, Any]:
    """Only toy-text ids, since `gymnasium.make` imports whatever module an id names."""
    known = [name for name, spec in gymnasium.registry.items() if "toy_text" in str(spec.entry_point)]
    if env_id not in known:
        tabular = [name for name in known if not name.startswith("Blackjack")]
        raise LookupError(f"{env_id!r} is not a Gymnasium toy-text id: {', '.join(tabular)}")
    return gymnasium.make(env_id)


def _unwrapped(env: Any) -> Any:
    while isinstance(env, gymnasium.Wrapper):
        harmless_steps = (gymnasium.Wrapper.step, gymnasium.ObservationWrapper.step)
        if type(env).step not in harmless_steps and type(env).__name__ not in TRANSPARENT_WRAPPERS:
            raise ValueError(
                f"the wrapper {type(env).__name__} may change actions, rewards or termination, which the "
                "table `P` would not show. Pass env.unwrapped for the MDP without it"
            )
        env = env.env
    return env


def _labels(core: Any) -> dict[str, Any]:
    if type(core) is FrozenLakeEnv:
        layout = ["".join(row) for row in np.asarray(core.desc, dtype=str)]
        return {"action_names": ("left", "down", "right", "up"), "layout": layout}
    if type(core) is CliffWalkingEnv:
        layout = ["." * 12] * 3 + ["S" + "C" * 10 + "G"]
        return {"action_names": ("up", "right", "down", "left"), "layout": layout}
    if type(core) is TaxiEnv:
        return {"action_names": ("south", "north", "east", "west", "pickup", "dropoff")}
    return {}
