"""TorchRL's losses that learn from replay."""

# The library is optional, so its types are not read.
# mypy: disable-error-code="no-untyped-def, no-untyped-call"

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torchrl import objectives
from torchrl.data import Bounded
from torchrl.data.postprocs import MultiStep
from torchrl.envs.transforms.rb_transforms import MultiStepTransform
from torchrl.modules import DistributionalQValueActor, QValueActor

from rlspec.adapters.subjects import Setting, Subject, Sweep, agents, apart
from rlspec.adapters.torchrl import networks
from rlspec.auditing.lab.lab import ACTION_SIZE, N_ACTIONS

_BATCH = 15


def _q_learning(loss, lab, space, action_mask_key=None, **given):
    actor = QValueActor(
        networks.Network(lab, "q", "q_target"), action_space=space, action_mask_key=action_mask_key
    )
    return loss(actor, action_space=space, **given)


def _c51(loss, lab, space, **given):
    network = networks.Network(lab, "q", "q_target", reshape=lambda x: x.transpose(-1, -2))
    support = torch.linspace(lab.v_min, lab.v_max, lab.n_atoms)
    return loss(DistributionalQValueActor(network, support, action_space=space), gamma=lab.gamma, **given)


def _ddpg(loss, lab, _, **given):
    return loss(networks.actor(lab), networks.critics(lab), **given)


def _td3(loss, lab, _, **given):
    noise = {"policy_noise": lab.target_noise, "noise_clip": lab.noise_clip}
    return loss(networks.actor(lab), networks.critics(lab), **{"bounds": lab.bounds} | noise | given)


def _sac(loss, lab, space, **given):
    if lab.continuous:
        tables = networks.policy(lab, squashed=True), networks.critics(lab)
        given |= {"action_spec": Bounded(*lab.bounds, (ACTION_SIZE,))}
    else:
        tables = networks.policy(lab, space == "one-hot"), networks.critics(lab, "action_value")
        given |= {"action_space": space, "num_actions": N_ACTIONS}
    built = loss(*tables, alpha_init=lab.alpha, **given)
    if lab.target_entropy is not None:
        built._parameters["log_alpha"] = lab.table("log_alpha")()[0]
    return built


def _iql(loss, lab, space, **given):
    given |= {} if lab.continuous else {"action_space": space}
    tables = networks.policy(lab, space == "one-hot"), networks.critics(lab), networks.value(lab)
    # Its temperature multiplies the advantage.
    return loss(*tables, temperature=1 / lab.temperature, expectile=lab.expectile, **given)


def _multi_step(steps, lab):
    return MultiStep(lab.gamma, lab.n_step)(steps)


def _multi_step_transform(steps, lab):
    """In two writes, so that windows span them. It holds the newest steps back."""
    transform = MultiStepTransform(lab.n_step, lab.gamma)
    return torch.cat([x for part in steps.chunk(2, -1) if (x := transform._inv_call(part)) is not None], -1)


def _update(name, build, options, lab, windows=_multi_step):
    space = None if lab.continuous else options.get("action_space", "one-hot")
    given = apart(
        options,
        "action_space",
        "n_steps",
        "priority_weight",
        "loss",
        "n_envs",
        "padded",
        "terms",
    )
    loss = networks.numbered(build(getattr(objectives, name), lab, space, **given))
    loss.make_value_estimator(gamma=lab.gamma)
    steps: Any = torch.stack(
        [networks.rollout(lab, space == "one-hot") for _ in range(options.get("n_envs", 1))]
    )
    if "n_steps" in options:
        steps = windows(steps, lab)
    batch = steps.reshape(-1)[torch.randperm(steps.numel())[:_BATCH]]
    if "padded" in options:
        batch = networks.padded(batch)
    if "terms" in options:
        networks.descend({f"loss_{term}": getattr(loss, term)(batch)[0] for term in options["terms"]})
        return
    if lab.prioritised:
        batch["priority_weight"] = lab.weights(batch["observation"])
    losses = loss(batch)
    # With weights it also weights the actor's loss, which no paper settles. So that is taken without them.
    if lab.prioritised and "loss_actor" in losses:
        del losses["loss_actor"]
        unweighted = loss.loss_actor if name == "DDPGLoss" else loss.actor_loss
        unweighted(batch.exclude("priority_weight"))[0].backward()
    networks.descend(losses)


def _learned(entropy: float) -> Setting:
    return {"target_entropy": "auto"}, {"target_entropy": entropy}


def _by_index(*settings: Setting) -> list[Setting]:
    """One-hot actions make a greedy target wrong at a tie. Indices show the rest of the update."""
    return [({**options, "action_space": "categorical"}, declared) for options, declared in settings]


# `n_steps`, `n_envs`, `padded` and `priority_weight` describe the batch that a loss is given.
_DEFAULT: Setting = {}, {}
_INDICES: Setting = {"action_space": "categorical"}, {}
_DOUBLE: Setting = {"double_dqn": True}, {"double": True}
_SQUARED: Setting = {"loss_function": "l2"}, {}
_WEIGHTED: Setting = {"priority_weight": True}, {"prioritised": True}
_WINDOWS: Setting = {"n_steps": 3}, {"n_step": 3}
_ONE_CRITIC: Setting = {"num_qvalue_nets": 1}, {"critics": 1}
_NO_VMAP: Setting = {"deactivate_vmap": True}, {}
_SKIPPING: Setting = {"skip_done_states": True}, {}
_ONLINE_VALUE: Setting = {"delay_value": False}, {"target_network": False}
_ONLINE_CRITICS: Setting = {"delay_qvalue": False}, {"target_network": False}
_PADDED: Setting = {"padded": True}, {}
_TWINS = [_DEFAULT, _SQUARED, _WINDOWS, _ONE_CRITIC, _PADDED]
_TD3 = [*_TWINS, _NO_VMAP, _ONLINE_CRITICS, ({"delay_actor": False}, {"target_actor": False})]
_SAC = [*_TWINS, _NO_VMAP, _ONLINE_CRITICS, _WEIGHTED, _SKIPPING, ({"fixed_alpha": True}, {})]
_SAMPLED = {
    "continuous": True,
    "critics": 2,
    "cql_weight": 1.0,
    "proposals": ("uniform", "policy", "next_policy"),
}
# Its cloning loss is an alternative to its actor's, so the terms are named.
_CONTINUOUS_CQL = [
    (
        {"terms": ("q_loss", "cql_loss", "actor_loss"), "num_random": 2, "loss_function": "l2", **options},
        declared,
    )
    for options, declared in (
        ({}, {"backup_entropy": False}),
        ({"deterministic_backup": False, "min_q_weight": 0.5}, {"backup_entropy": True, "cql_weight": 0.5}),
    )
]
_IQL = {"max_weight": 100.0, "temperature": 1 / 16}
_SWEEP: Sweep = (
    (
        "DQNLoss",
        "dqn",
        _q_learning,
        {},
        [
            _DEFAULT,
            _DOUBLE,
            *_by_index(
                _DEFAULT,
                _DOUBLE,
                _ONLINE_VALUE,
                _WEIGHTED,
                _WINDOWS,
                _PADDED,
                ({"loss_function": "smooth_l1", "reduction": "sum"}, {}),
                ({"action_mask_key": "action_mask"}, {"masked": True}),
                ({"action_mask_key": "action_mask", "double_dqn": True}, {"masked": True, "double": True}),
            ),
        ],
    ),
    (
        "DistributionalDQNLoss",
        "c51",
        _c51,
        {"double": True},
        [_DEFAULT, _INDICES, _ONLINE_VALUE, _WEIGHTED, _WINDOWS, _PADDED],
    ),
    (
        "DDPGLoss",
        "ddpg",
        _ddpg,
        {"target_actor": False},
        [
            _DEFAULT,
            _ONLINE_VALUE,
            _WEIGHTED,
            _WINDOWS,
            _PADDED,
            ({"delay_actor": True}, {"target_actor": True}),
        ],
    ),
    ("TD3Loss", "td3", _td3, {}, [*_TD3, _WEIGHTED, ({"bounds": (-0.5, 2.0)}, {"bounds": (-0.5, 2.0)})]),
    ("TD3BCLoss", "td3", _td3, {"bc_weight": 2.5}, _TD3),
    ("SACLoss", "sac", _sac, {}, [*_SAC, _learned(-ACTION_SIZE)]),
    ("CrossQLoss", "sac", _sac, {"target_network": False}, [*_TWINS, _WEIGHTED, _learned(-ACTION_SIZE)]),
    ("CQLLoss", "cql", _sac, _SAMPLED, _CONTINUOUS_CQL),
    (
        "DiscreteSACLoss",
        "sac",
        _sac,
        {"continuous": False},
        [*_SAC, _INDICES, _learned(0.98 * math.log(N_ACTIONS))],
    ),
    ("IQLLoss", "iql", _iql, {"continuous": True, **_IQL}, _TWINS),
    ("DiscreteIQLLoss", "iql", _iql, _IQL, [*_TWINS, _INDICES]),
    # It halves its squared error, and leaves the weight of its penalty to the caller.
    (
        "DiscreteCQLLoss",
        "cql",
        _q_learning,
        {"cql_weight": 1.0},
        [
            _ONLINE_VALUE,
            *_by_index(
                _DEFAULT,
                _ONLINE_VALUE,
                *(({**_ONLINE_VALUE[0], **a}, {**_ONLINE_VALUE[1], **b}) for a, b in (_WINDOWS, _PADDED)),
            ),
        ],
    ),
)


def subjects() -> Iterator[Subject]:
    for name, kind, build, declared, settings in _SWEEP:
        yield from agents(name, kind, partial(_update, name, build), settings, **declared)
    for name, windows in (("MultiStep", _multi_step), ("MultiStepTransform", _multi_step_transform)):
        settings = [({"n_steps": n, "loss": "DQNLoss"}, {"n_step": n}) for n in (1, 2, 3)]
        settings.append(({"loss": "DQNLoss", "n_envs": 2, **_WINDOWS[0]}, _WINDOWS[1]))
        update = partial(_update, "DQNLoss", _q_learning, windows=windows)
        yield from agents(name, "dqn", update, _by_index(*settings))
