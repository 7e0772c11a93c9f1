"""Tianshou's algorithms, fed by its own collector, with its buffers and its return functions."""

# The library is optional, so its types are not read.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, misc"

from collections.abc import Iterator
from functools import partial

import gymnasium
import numpy as np
import torch
from tianshou import algorithm as algorithms
from tianshou.algorithm.imitation.discrete_bcq import DiscreteBCQPolicy
from tianshou.algorithm.modelfree import c51, ddpg, discrete_sac, dqn, qrdqn, reinforce, sac
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Batch, Collector, ReplayBuffer, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from torch import nn
from torch.distributions import Categorical, Independent, Normal

from rlspec.adapters.buffers.tianshou import BUFFERS
from rlspec.adapters.subjects import Setting, Subject, Sweep, agents, apart, function
from rlspec.checking.declaration import declare

NOT_CHECKED = {
    "return_scaling, return_standardization, recompute_advantage": "they change targets as training goes",
    "DiscreteCQL": "it adds its penalty to a quantile loss, which is not a kind that the audit covers",
    "CQL's calibrated, temperature and with_lagrange": "the audit has no such variant",
    "BCQ": "its candidates come from a generative model, which has no planted table",
    "BDQN, DiscreteCRR, FQF, GAIL, ICM, IQN, NPG, PSRL, REDQ": "none is of a covered kind",
}
# `resets` collects in two calls, each of which starts by resetting the environments.
_OWN = "n_envs", "continuous", "resets", "prioritised", "mask", "algorithm", "alpha", "ends"
_ADAM = AdamOptimizerFactory()


class _Net(nn.Module):
    max_action = 1.0

    def __init__(self, table, reshape=lambda x: x):
        super().__init__()
        self.table, self.reshape = table, reshape

    def forward(self, obs, state=None, info=None):
        return self.reshape(self.table(obs)), state


class _Critic(nn.Module):
    def __init__(self, table):
        super().__init__()
        self.table = table

    def forward(self, obs, act=None):
        return self.table(obs, None if act is None else torch.as_tensor(act))


def _gaussian(outputs):
    mean, log_std = outputs.chunk(2, -1)
    return mean, log_std.exp()


def _q_learning(kind, lab):
    space = {"action_space": lab.action_space, "eps_training": 0.5}
    if kind == "bcq":
        tables = {"model": _Net(lab.table("q")), "imitator": _Net(lab.table("policy"))}
        policy = DiscreteBCQPolicy(
            unlikely_action_threshold=lab.threshold, action_space=lab.action_space, **tables
        )
    elif kind == "c51":
        support = {"num_atoms": lab.n_atoms, "v_min": lab.v_min, "v_max": lab.v_max}
        policy = c51.C51Policy(_Net(lab.table("q"), lambda x: x.softmax(-1)), **support, **space)
    else:
        make = dqn.DiscreteQLearningPolicy if kind == "dqn" else qrdqn.QRDQNPolicy
        policy = make(model=_Net(lab.table("q")), **space)
    return {"policy": policy, "optim": _ADAM} | ({"num_quantiles": lab.n_atoms} if kind == "quantile" else {})


def _actor_critic(kind, lab):
    space = {"action_space": lab.action_space}
    if kind in ("ddpg", "td3"):
        given = {"policy": ddpg.ContinuousDeterministicPolicy(actor=_Net(lab.table("actor")), **space)}
    elif lab.continuous:
        given = {"policy": sac.SACPolicy(actor=_Net(lab.table("policy"), _gaussian), **space)}
    else:
        given = {"policy": discrete_sac.DiscreteSACPolicy(actor=_Net(lab.table("policy")), **space)}
    given |= {
        "ddpg": {},
        "td3": {"policy_noise": lab.target_noise, "noise_clip": lab.noise_clip, "update_actor_freq": 1},
        "sac": {"alpha": lab.alpha},
        "cql": {"alpha": lab.alpha, "cql_weight": lab.cql_weight, "num_repeat_actions": 2},
    }[kind]
    if lab.target_entropy is not None:
        given["alpha"] = sac.AutoAlpha(lab.target_entropy, 0.0, _ADAM)
        given["alpha"]._parameters["_log_alpha"] = lab.table("log_alpha")()[0]
    roles = {"critic": "q"} if kind == "ddpg" else {"critic": "q1", "critic2": "q2"}
    critics = {name: _Critic(lab.table(role)) for name, role in roles.items()}
    return given | critics | {"policy_optim": _ADAM, "critic_optim": _ADAM}


def _policy_gradient(kind, lab):
    def distribution(outputs):
        return Independent(Normal(*_gaussian(outputs)), 1) if lab.continuous else Categorical(logits=outputs)

    policy = reinforce.ProbabilisticActorPolicy(
        actor=_Net(lab.table("policy")),
        dist_fn=distribution,
        action_space=lab.action_space,
        action_scaling=False,
        action_bound_method=None,
    )
    given = {"policy": policy, "optim": _ADAM}
    if kind != "reinforce":
        given |= {"critic": _Critic(lab.table("value")), "gae_lambda": lab.lam}
    own = {"ppo": {"eps_clip": lab.clip}, "trpo": {"max_kl": lab.max_kl, "optim_critic_iters": 1}}
    return given | own.get(kind, {})


class _Weighted(VectorReplayBuffer):
    def sample(self, batch_size):
        batch, indices = super().sample(batch_size)
        batch.weight = self.weights(batch.obs).numpy()
        return batch, indices


def _env(lab):
    if not lab.masked:
        return lab.make_env()
    return gymnasium.wrappers.TransformObservation(
        lab.make_env(), lambda obs: {"obs": obs, "mask": lab.masks(obs).numpy()}, None
    )


def _update(name, kind, build, options, lab):
    algorithm = getattr(algorithms, name)(gamma=lab.gamma, **build(kind, lab) | apart(options, *_OWN))
    on_policy, envs = build is _policy_gradient, options.get("n_envs", 1)
    size = envs * (lab.steps if on_policy else lab.capacity)
    buffer = (_Weighted if lab.prioritised else VectorReplayBuffer)(size, envs)
    buffer.weights = lab.weights
    collector = Collector(
        algorithm, DummyVectorEnv([partial(_env, lab)] * envs), buffer, exploration_noise=True
    )
    algorithm.policy.is_within_training_step = True
    for steps in lab.rollouts if "resets" in options else [lab.steps]:
        collector.reset(reset_buffer=False)
        collector.collect(n_step=steps * envs)
    if on_policy:
        algorithm.update(buffer, size if kind == "trpo" else max(size // 2, 3), repeat=1 + (kind == "ppo"))
    else:
        for _ in range(lab.updates):
            algorithm.update(buffer, 12 if lab.updates == 1 else 4)


def _buffer_of(rewards, terminated, truncated):
    blank = np.zeros(len(rewards))
    buffer = ReplayBuffer.from_data(
        blank, blank, rewards, terminated, truncated, terminated | truncated, blank
    )
    buffer.last_index[0] = len(rewards) - 1
    indices = np.arange(len(rewards))
    return buffer[indices], buffer, indices


def _n_step(rewards, next_values, terminated, truncated, gamma, n):
    values, logged = torch.tensor(next_values), _buffer_of(rewards, terminated, truncated)
    batch = algorithms.Algorithm.compute_nstep_return(*logged, lambda _, at: values[at], gamma, n)
    return batch.returns[:, 0].numpy()


def _gae(rewards, values, next_values, terminated, truncated, gamma, lam):
    logged = _buffer_of(rewards, terminated, truncated)
    return algorithms.Algorithm.compute_episodic_return(*logged, next_values, values, gamma, lam)


def _bcq_action(q, behaviour_probs, threshold):
    policy = DiscreteBCQPolicy(
        model=_Net(lambda _: q),
        imitator=_Net(lambda _: behaviour_probs.log()),
        unlikely_action_threshold=threshold,
        action_space=gymnasium.spaces.Discrete(q.shape[1]),
    )
    return policy(Batch(obs=torch.zeros(len(q)), info={})).act


_REPLAY: list[Setting] = [
    ({}, {}),
    ({"n_step_return_horizon": 3, "n_envs": 2}, {"n_step": 3}),
    ({"prioritised": True}, {"prioritised": True}),
]
# With no `target_update_freq` there is no target network.
_LAGGED = {"target_update_freq": 2}
_Q: list[Setting] = [
    ({}, {"target_network": False}),
    (_LAGGED, {"target_period": 2}),
    *((_LAGGED | options, declared) for options, declared in _REPLAY[1:]),
]
_DQN: list[Setting] = [
    *_Q,
    ({**_LAGGED, "is_double": False}, {"double": False}),
    ({**_LAGGED, "huber_loss_delta": 0.5, "prioritised": True}, {"prioritised": True}),
    ({**_LAGGED, "mask": True}, {"masked": True}),
    ({**_LAGGED, "mask": True, "is_double": False}, {"masked": True, "double": False}),
    ({"mask": True}, {"masked": True, "target_network": False}),
]
_POLYAK: list[Setting] = [*_REPLAY, ({"tau": 0.25}, {"tau": 0.25})]
_SAC: list[Setting] = [*_POLYAK, ({"alpha": "AutoAlpha"}, {"target_entropy": 0.5})]
# Without noise the target action stays in bounds, which shows the rest of the update.
_TD3: list[Setting] = [
    ({}, {}),
    *(({"policy_noise": 0.0, **options}, {"target_noise": 0.0, **declared}) for options, declared in _REPLAY),
    (
        {"policy_noise": 0.0, "tau": 0.25, "update_actor_freq": 2},
        {"target_noise": 0.0, "tau": 0.25, "policy_delay": 2},
    ),
]
_ROLLOUT: list[Setting] = [({}, {}), ({"continuous": True, "n_envs": 2}, {"continuous": True})]
_RAW: Setting = {"advantage_normalization": False}, {"normalize_advantages": False}
_PPO: list[Setting] = [
    *_ROLLOUT,
    _RAW,
    ({"dual_clip": 1.375}, {"dual_clip": 1.375}),
    ({"value_clip": True, "eps_clip": 0.0625}, {"value_clip": 0.0625, "clip": 0.0625}),
]
_PLAIN = {"calibrated": False, "with_lagrange": False}
_CQL: list[Setting] = [(_PLAIN, {}), ({**_PLAIN, "ends": "terminations only"}, {"without": "truncation"})]
_SAMPLED = {
    "continuous": True,
    "critics": 2,
    "backup_entropy": True,
    "proposals": ("policy", "next_policy", "uniform"),
}
_DOUBLE, _ENTROPY = {"double": True}, {"entropy_weight": 0.01}
_SWEEP: Sweep = (
    ("DQN", "dqn", _q_learning, _DQN, _DOUBLE),
    ("C51", "c51", _q_learning, _Q, _DOUBLE),
    ("RainbowDQN", "c51", _q_learning, _Q, _DOUBLE),
    ("QRDQN", "quantile", _q_learning, _Q, _DOUBLE),
    ("DDPG", "ddpg", _actor_critic, _POLYAK, {}),
    ("TD3", "td3", _actor_critic, _TD3, {}),
    ("TD3BC", "td3", _actor_critic, _TD3, {"bc_weight": 2.5}),
    ("SAC", "sac", _actor_critic, _SAC, {}),
    ("DiscreteSAC", "sac", _actor_critic, _SAC, {"continuous": False}),
    ("CQL", "cql", _actor_critic, _CQL, _SAMPLED),
    ("DiscreteBCQ", "bcq", _q_learning, _Q[1:3], {"logit_weight": 0.01}),
    ("Reinforce", "reinforce", _policy_gradient, _ROLLOUT, {}),
    ("A2C", "a2c", _policy_gradient, _ROLLOUT, _ENTROPY),
    ("PPO", "ppo", _policy_gradient, _PPO, {"normalize_advantages": True, **_ENTROPY}),
    ("TRPO", "trpo", _policy_gradient, [*_ROLLOUT, _RAW], {"normalize_advantages": "rollout"}),
)


def subjects() -> Iterator[Subject]:
    for name, kind, build, settings, declared in _SWEEP:
        yield from agents(name, kind, partial(_update, name, kind, build), settings, **declared)
    for n in (1, 2):
        options = {"algorithm": "DQN", "n_step_return_horizon": n, "resets": 2}
        update = partial(_update, "DQN", "dqn", _q_learning)
        yield from agents("Collector", "dqn", update, [(options, {"n_step": n})], target_network=False)
    update = partial(_update, "A2C", "a2c", _policy_gradient)
    yield from agents("Collector", "a2c", update, [({"algorithm": "A2C", "resets": 2}, _ENTROPY)])
    n_step = declare(_n_step, layout="T")
    yield function("Algorithm.compute_nstep_return", n_step, "n_step_return", "numpy", resets=1)
    gae = declare(_gae, layout="T", returns=("returns", "advantages"))
    yield function("Algorithm.compute_episodic_return", gae, "gae", "numpy")
    yield function("DiscreteBCQPolicy", _bcq_action, "bcq_action")
    yield from BUFFERS
