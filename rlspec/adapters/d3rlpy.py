"""d3rlpy's algorithms, fed by its own replay buffer and transition pickers."""

# The library is optional, so its types are not read.
# mypy: disable-error-code="no-untyped-def, no-untyped-call"

from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from io import StringIO

import numpy as np
import torch
from d3rlpy import algos, dataset
from d3rlpy.constants import ActionSpace
from d3rlpy.logging import NoopAdapterFactory
from d3rlpy.models import QRQFunctionFactory, VectorEncoderFactory
from d3rlpy.models.torch import ActionOutput
from d3rlpy.models.torch.q_functions.utility import compute_quantile_huber_loss
from d3rlpy.preprocessing import ClipRewardScaler
from torch import nn

from rlspec.adapters.subjects import Setting, Subject, Sweep, agents, apart, function
from rlspec.auditing.lab.lab import ACTION_SIZE, N_ACTIONS
from rlspec.checking.declaration import declare

NOT_CHECKED = {
    "temp_learning_rate above 0": "its actor's loss also reaches the temperature, which cannot be planted",
    "time-outs in fit_online": "it keeps no last observation, so it drops the step that timed out",
    "n_critics=2 in DQN, quantile critics elsewhere, IQNQFunctionFactory": "no kind has such tables",
    "terminations in CQL": "it draws its penalty's actions there at a zero observation, which is no state",
    "CQL's max_q_backup and learned alpha": "the audit has no such variant",
    "DiscreteBCQ with beta above 0": "it penalises log-probabilities, where the audit knows raw logits",
    "AWAC, BC, BCQ, BEAR, CalQL, CRR, PLAS, PRDC, ReBRAC, FQE, transformers": "no kind covers them",
}


class _Policy(nn.Module):
    """The table gives the action, or the mean and log deviation, that the loss goes on to use."""

    def __init__(self, table, gaussian):
        super().__init__()
        self.table, self.gaussian = table, gaussian

    def forward(self, observations):
        outputs = self.table(observations)
        mean, log_std = outputs.chunk(2, -1) if self.gaussian else (outputs, None)
        return ActionOutput(mean, mean, log_std)


def _replace(network, table):
    network._encoder, network._fc = table, nn.Identity()


def _plant(algorithm, kind, lab):
    modules = algorithm.impl.modules
    for networks, suffix in ((modules.q_funcs, ""), (modules.targ_q_funcs, "_target")):
        for network, role in zip(networks, lab.options.critic_roles, strict=True):
            _replace(network, lab.table(role + suffix))
    critics = list(modules.q_funcs.parameters())
    if kind == "iql":
        _replace(modules.value_func, lab.table("value"))
        critics += modules.value_func.parameters()
    if kind == "bcq":
        _replace(modules.imitator, lab.table("policy"))
        critics += modules.imitator.parameters()
    if hasattr(modules, "optim"):
        modules.optim.optim.param_groups[0]["params"] = critics
        return
    if not lab.continuous:
        _replace(modules.policy, lab.table("policy"))
    elif kind in ("sac", "iql", "cql"):
        vars(modules)["policy"] = _Policy(lab.table("policy"), True)
    else:
        vars(modules).update(
            policy=_Policy(lab.table("actor"), False), targ_policy=_Policy(lab.table("actor_target"), False)
        )
    modules.critic_optim.optim.param_groups[0]["params"] = critics
    modules.actor_optim.optim.param_groups[0]["params"] = list(modules.policy.parameters())


def _build(name, kind, options, lab):
    soft = {"initial_temperature": lab.alpha, "temp_learning_rate": 0.0}
    own = {
        "quantile": {"q_func_factory": QRQFunctionFactory(n_quantiles=lab.n_atoms)},
        "td3": {
            "target_smoothing_sigma": lab.target_noise,
            "target_smoothing_clip": lab.noise_clip,
            "update_actor_interval": 1,
        },
        "sac": soft,
        "iql": {"expectile": lab.expectile, "weight_temp": 1 / lab.temperature, "max_weight": lab.max_weight},
        "cql": {"conservative_weight": lab.cql_weight, "n_action_samples": 2, **soft}
        if lab.continuous
        else {"alpha": lab.cql_weight},
        "bcq": {"action_flexibility": lab.threshold},
    }.get(kind, {})
    config = getattr(algos, f"{name}Config")
    own |= {field: VectorEncoderFactory([1]) for field in config.__dataclass_fields__ if "encoder" in field}
    own |= {"reward_scaler": ClipRewardScaler(-1.0, 1.0)} if lab.clip_rewards else {}
    given = apart(options, "n_steps", "q_func_factory", "reward_scaler", "algorithm", "write_at_termination")
    algorithm = config(gamma=lab.gamma, batch_size=4, **own | given).create()
    algorithm.create_impl((2,), ACTION_SIZE if lab.continuous else N_ACTIONS)
    _plant(algorithm, kind, lab)
    return algorithm


def _episodes(logged):
    """An episode that does not terminate takes one more row, for the observation that it ended at."""
    ends = np.flatnonzero((logged["terminated"] | logged["truncated"])[:-1]) + 1
    for rows in np.split(np.arange(len(logged["rewards"])), ends):
        terminated = bool(logged["terminated"][rows[-1]])
        padded = rows if terminated else np.append(rows, rows[-1])
        observations = np.concatenate([logged["observations"][rows], logged["next_observations"][rows[-1:]]])
        actions, rewards = (logged[name][padded].reshape(len(padded), -1) for name in ("actions", "rewards"))
        yield dataset.Episode(observations[: len(padded)], actions, rewards, terminated)


def _offline(name, kind, options, lab):
    multi_step = dataset.MultiStepTransitionPicker(lab.n_step, lab.gamma)
    with redirect_stdout(StringIO()):
        algorithm = _build(name, kind, options, lab)
        buffer = dataset.ReplayBuffer(
            dataset.FIFOBuffer(lab.capacity),
            multi_step if "n_steps" in options else None,
            episodes=list(_episodes(lab.dataset)),
            action_space=ActionSpace.CONTINUOUS if lab.continuous else ActionSpace.DISCRETE,
            action_size=algorithm.action_size,
        )
    for _ in range(lab.updates):
        algorithm.update(buffer.sample_transition_batch(12 if lab.updates == 1 else 4))


def _online(options, lab):
    with redirect_stdout(StringIO()):
        late = options.get("write_at_termination", False)
        buffer = dataset.create_fifo_replay_buffer(lab.capacity, env=lab.env, write_at_termination=late)
        _build(options["algorithm"], "dqn", options, lab).fit_online(
            lab.env,
            buffer,
            n_steps=lab.steps,
            random_steps=lab.steps + 1,
            update_start_step=lab.steps - 1,
            n_updates=3,
            logger_adapter=NoopAdapterFactory(),
            show_progress=False,
        )


def _quantile_loss(quantiles, targets):
    levels = (torch.arange(quantiles.shape[1]) + 0.5) / quantiles.shape[1]
    return compute_quantile_huber_loss(quantiles[:, None], targets[..., None], levels[None, None]).mean()


# `n_steps` is that of a MultiStepTransitionPicker.
_REPLAY: list[Setting] = [({}, {}), ({"n_steps": 3}, {"n_step": 3})]
_PERIOD: Setting = {"target_update_interval": 2}, {"target_period": 2}
_POLYAK: Setting = {"tau": 0.25}, {"tau": 0.25}
_ONE_CRITIC: Setting = {"n_critics": 1}, {"critics": 1}
_TWO_CRITICS: Setting = {"n_critics": 2}, {"critics": 2}
_CLIPPED = {"reward_scaler": "ClipRewardScaler"}
_DQN: list[Setting] = [
    *_REPLAY,
    _PERIOD,
    (_CLIPPED, {"clip_rewards": True}),
    ({**_CLIPPED, "n_steps": 2}, {"clip_rewards": True, "n_step": 2}),
]
_QUANTILES = [
    ({"q_func_factory": "QRQFunctionFactory", **options}, declared) for options, declared in _REPLAY
]
_TD3: list[Setting] = [
    *_REPLAY,
    _ONE_CRITIC,
    ({"tau": 0.25, "update_actor_interval": 2}, {"tau": 0.25, "policy_delay": 2}),
]
_CQL: list[Setting] = [
    ({"alpha_learning_rate": 0.0, "soft_q_backup": soft}, {"backup_entropy": soft}) for soft in (False, True)
]
_SAMPLED = {"continuous": True, "critics": 2, "proposals": ("policy", "next_policy", "uniform")}
_DOUBLE = {"double": True}
_SWEEP: Sweep = (
    ("DQN", "dqn", _DQN, {}),
    ("DQN", "quantile", _QUANTILES, {}),
    ("DoubleDQN", "dqn", [*_REPLAY, _PERIOD], _DOUBLE),
    ("DoubleDQN", "quantile", _QUANTILES, _DOUBLE),
    ("NFQ", "dqn", _REPLAY, {"target_period": 1}),
    ("DDPG", "ddpg", [*_REPLAY, _POLYAK, _TWO_CRITICS], {}),
    ("TD3", "td3", _TD3, {}),
    ("TD3PlusBC", "td3", _TD3, {"bc_weight": 2.5}),
    ("SAC", "sac", [*_REPLAY, _POLYAK, _ONE_CRITIC], {}),
    ("DiscreteSAC", "sac", [*_REPLAY, _PERIOD, _ONE_CRITIC], {"continuous": False}),
    ("IQL", "iql", [*_REPLAY, _POLYAK, _ONE_CRITIC], {"continuous": True}),
    ("CQL", "cql", _CQL, {"without": "termination", **_SAMPLED}),
    ("DiscreteBCQ", "bcq", [({"beta": 0.0, **options}, declared) for options, declared in _REPLAY], {}),
    ("DiscreteCQL", "cql", [*_REPLAY, _PERIOD], _DOUBLE),
)


def subjects() -> Iterator[Subject]:
    for name, kind, settings, declared in _SWEEP:
        yield from agents(name, kind, partial(_offline, name, kind), settings, **declared)
    online: list[Setting] = [({"algorithm": "DQN", "write_at_termination": x}, {}) for x in (False, True)]
    yield from agents("fit_online", "dqn", _online, online, without="truncation")
    quantile_loss = declare(_quantile_loss, fixed={"kappa": 1}, detach="caller")
    yield function("compute_quantile_huber_loss", quantile_loss, "quantile_huber_loss")
