"""Stable-Baselines3 and sb3-contrib: each algorithm, under each constructor option that changes its maths."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv

from rlspec.adapters.buffers.sb3 import BUFFERS
from rlspec.adapters.sb3_tables import plant
from rlspec.adapters.subjects import Settings, Subject, agents, apart
from rlspec.auditing.lab.lab import ACTION_SIZE, Lab

__all__ = ["NOT_CHECKED", "plant", "subjects"]

_CONTRIB = ("QRDQN", "TRPO", "MaskablePPO")
_HAS_CONTRIB = find_spec("sb3_contrib") is not None
NOT_CHECKED = {
    "use_sde=True": "state-dependent exploration has no planted table",
    "HerReplayBuffer": "it needs a goal-conditioned environment",
    "MaskablePPO with masked actions": "the scripted environment allows every action",
    "ARS, CrossQ, RecurrentPPO, TQC": "none is of a kind that the audit covers",
    **({} if _HAS_CONTRIB else {", ".join(_CONTRIB): "sb3-contrib is not installed"}),
}

# A setting is the options of the constructor, and what they mean as a declaration. Three options are the
# adapter's own: `n_envs`, `continuous`, and `learn_calls`, each of which starts by resetting the environment.
_UNTIMED = {"replay_buffer_kwargs": {"handle_timeout_termination": False}}
_REPLAY: list[tuple[Settings, Settings]] = [
    ({}, {}),
    ({"n_envs": 2, "learn_calls": 2}, {}),
    ({"n_steps": 3, "n_envs": 2}, {"n_step": 3}),
    ({"n_steps": 2, "learn_calls": 2}, {"n_step": 2}),
    # Its documentation says that this setting does not tell a time-out from a termination.
    ({"optimize_memory_usage": True, **_UNTIMED}, {"without": "truncation"}),
]
_PERIOD = {"tau": 0.25, "target_update_interval": 2}, {"tau": 0.25, "target_period": 2}
_LEARNED_TEMPERATURE = {"ent_coef": "auto"}, {"target_entropy": -ACTION_SIZE}
_ONE_CRITIC = {"policy_kwargs": {"n_critics": 1}}, {"critics": 1}
_ROLLOUT: list[tuple[Settings, Settings]] = [
    ({"normalize_advantage": True}, {"normalize_advantages": True}),
    ({"normalize_advantage": False, "n_envs": 2}, {}),
]
# With one environment, some rollouts leave a last minibatch of one row.
_EVEN_MINIBATCHES = {"normalize_advantage": True, "n_envs": 2}, {"normalize_advantages": True}
_GAUSSIAN = {"normalize_advantage": False, "continuous": True}, {"continuous": True}
_ENTROPY = {"normalize_advantage": False, "ent_coef": 0.125}, {"entropy_weight": 0.125}
_VALUE_CLIP = (
    {"normalize_advantage": False, "clip_range_vf": 0.0625},
    {"value_clip": 0.0625, "value_clipping": "clipped"},
)
_SWEEP: dict[str, tuple[str, list[tuple[Settings, Settings]]]] = {
    "DQN": ("dqn", [*_REPLAY, _PERIOD]),
    "QRDQN": ("quantile", [*_REPLAY, _PERIOD]),
    "DDPG": ("ddpg", [*_REPLAY, ({"tau": 0.25}, {"tau": 0.25})]),
    "TD3": (
        "td3",
        [
            *_REPLAY,
            _ONE_CRITIC,
            ({"tau": 0.25, "policy_delay": 2}, {"tau": 0.25, "policy_delay": 2}),
        ],
    ),
    "SAC": ("sac", [*_REPLAY, _ONE_CRITIC, ({"tau": 0.25}, {"tau": 0.25}), _PERIOD, _LEARNED_TEMPERATURE]),
    "A2C": ("a2c", [*_ROLLOUT, _GAUSSIAN, _ENTROPY]),
    "PPO": ("ppo", [*_ROLLOUT, _GAUSSIAN, _ENTROPY, _VALUE_CLIP]),
    "MaskablePPO": ("ppo", [*_ROLLOUT, _EVEN_MINIBATCHES, _ENTROPY, _VALUE_CLIP]),
    "TRPO": ("trpo", [*_ROLLOUT, _GAUSSIAN]),
}


def subjects() -> Iterator[Subject]:
    for name, (kind, settings) in _SWEEP.items():
        if name in _CONTRIB and not _HAS_CONTRIB:
            continue
        algorithm = getattr(import_module("sb3_contrib" if name in _CONTRIB else "stable_baselines3"), name)
        update = _on_policy if kind in ("a2c", "ppo", "trpo") else _off_policy
        yield from agents(name, kind, partial(update, algorithm, kind), settings)
    yield from BUFFERS


def _build(algorithm: Any, options: Settings, lab: Lab, **fixed: Any) -> Any:
    given = fixed | apart(options, "n_envs", "continuous", "learn_calls")
    given["policy_kwargs"] = {
        "net_arch": [],
        **fixed.get("policy_kwargs", {}),
        **options.get("policy_kwargs", {}),
    }
    envs = DummyVecEnv([lab.make_env] * options.get("n_envs", 1))
    return plant(algorithm("MlpPolicy", envs, gamma=lab.gamma, device="cpu", **given), lab)


def _off_policy(algorithm: Any, kind: str, options: Settings, lab: Lab) -> None:
    own: dict[str, Settings] = {
        "quantile": {"policy_kwargs": {"n_quantiles": lab.n_atoms}},
        "td3": {
            "target_policy_noise": lab.target_noise,
            "target_noise_clip": lab.noise_clip,
            "policy_delay": 1,
        },
        "sac": {"ent_coef": lab.alpha},
    }
    n_envs = options.get("n_envs", 1)
    # A schedule shows only in the library's own loop, which trains after every step.
    in_loop = lab.updates > 1
    model = _build(
        algorithm,
        options,
        lab,
        buffer_size=lab.capacity * n_envs,
        batch_size=4,
        learning_starts=0,
        train_freq=1,
        gradient_steps=int(in_loop),
        **own.get(kind, {}),
    )
    for steps in lab.rollouts if "learn_calls" in options else [lab.steps]:
        model.learn((min(steps, 2 * lab.updates) if in_loop else steps) * n_envs)
    if lab.target_entropy is not None:
        model.log_ent_coef = lab.table("log_alpha")()
    if not in_loop:
        model.train(gradient_steps=1, batch_size=12)


def _on_policy(algorithm: Any, kind: str, options: Settings, lab: Lab) -> None:
    size = lab.steps * options.get("n_envs", 1)
    own: dict[str, Settings] = {
        "ppo": {"clip_range": lab.clip, "n_epochs": 2, "batch_size": max(size // 2, 3)},
        "trpo": {"target_kl": lab.max_kl, "n_critic_updates": 1, "batch_size": size},
    }
    model = _build(algorithm, options, lab, n_steps=lab.steps, gae_lambda=lab.lam, **own.get(kind, {}))
    arguments = {"use_masking": False} if algorithm.__name__ == "MaskablePPO" else {}
    model.learn(size * len(lab.rollouts), **arguments)
