"""TorchRL's policy-gradient losses, and its value estimators with a network."""

# The library is optional, so its types are not read.
# mypy: disable-error-code="no-untyped-def, no-untyped-call"

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torchrl import objectives
from torchrl.objectives import value as estimators

from rlspec.adapters.subjects import Setting, Subject, Sweep, agents, apart, quietly
from rlspec.adapters.torchrl import networks


def _collect(lab, policy, options):
    table, one_hot = lab.table("policy"), options.get("action_space") == "one-hot"

    def act(observation):
        row = table(observation)
        if not lab.continuous:
            return int(torch.multinomial(row.softmax(-1), 1))
        mean, log_std = row.chunk(2)
        return torch.normal(mean, log_std.exp()).numpy()

    with torch.no_grad():
        rollouts = [networks.rollout(lab, one_hot, act) for _ in range(options.get("n_envs", 1))]
        steps: Any = (
            torch.stack(rollouts, options.get("time_dim", 1) ^ 1) if "n_envs" in options else rollouts[0]
        )
        steps[policy.log_prob_keys[0]] = policy.get_dist(steps).log_prob(steps["action"])
    return steps


def _estimator(name, lab, policy, value, **given):
    given |= {"lmbda": lab.lam} if name in ("GAE", "TDLambdaEstimator") else {}
    given |= {"actor_network": policy} if name == "VTrace" else {}
    estimator = getattr(estimators, name)(gamma=lab.gamma, value_network=value, **given)
    estimator.set_keys(sample_log_prob=policy.log_prob_keys[0])
    return estimator


def _loss_update(name, options, lab):
    policy, value = networks.policy(lab, options.get("action_space") == "one-hot"), networks.value(lab)
    given = apart(options, "action_space", "continuous", "n_envs", "value_estimator", "padded")
    given |= {"clip_epsilon": lab.clip} if name == "ClipPPOLoss" else {}
    # The audit knows one weight of the penalty, so it is kept from adapting.
    given |= {"increment": 1, "decrement": 1} if name == "KLPENPPOLoss" else {}
    loss, steps = getattr(objectives, name)(policy, value, **given), _collect(lab, policy, options)
    if "value_estimator" in options:
        loss.make_value_estimator(objectives.ValueEstimators.GAE, gamma=lab.gamma, lmbda=lab.lam)
    else:
        _estimator("GAE", lab, policy, value)(steps)
    steps = networks.padded(steps) if "padded" in options else steps
    optimiser = torch.optim.SGD([lab.table("policy").weight, lab.table("value").weight], 0.125)
    for _ in range(1 + ("PPO" in name)):
        networks.descend(loss(steps.clone()))
        optimiser.step()
        optimiser.zero_grad()


def _estimator_update(name, options, lab):
    policy, value = networks.policy(lab), networks.value(lab)
    steps = _collect(lab, policy, options)
    with quietly("torchrl"):
        _estimator(name, lab, policy, value, **apart(options, "continuous", "n_envs", "lmbda"))(steps)
    # With shifted=True, it marks the steps that did not fit its budget.
    steps = steps[steps["shifted_valid"]] if "shifted_valid" in steps else steps
    networks.descend(objectives.A2CLoss(policy, value, entropy_bonus=False)(steps))


_GRADIENT: list[Setting] = [
    ({}, {}),
    ({"continuous": True}, {"continuous": True}),
    ({"action_space": "one-hot", "n_envs": 2, "loss_critic_type": "l2"}, {}),
    ({"value_estimator": "GAE"}, {}),
    ({"functional": False}, {}),
    ({"padded": True}, {}),
]
_PROXIMAL: list[Setting] = [
    *_GRADIENT,
    ({"normalize_advantage": True}, {"normalize_advantages": True}),
    ({"normalize_advantage": True, "padded": True}, {"normalize_advantages": True}),
    ({"clip_value": 0.0625, "loss_critic_type": "l2"}, {"value_clip": 0.0625}),
    ({"entropy_bonus": False}, {"entropy_weight": 0.0}),
]
_ENTROPY = {"entropy_weight": 0.01}
_LOSSES: Sweep = (
    ("ClipPPOLoss", "ppo", _PROXIMAL, _ENTROPY),
    ("KLPENPPOLoss", "ppo", _PROXIMAL, {"kl_weight": 1.0, **_ENTROPY}),
    ("PPOLoss", "ppo", _PROXIMAL, {"kl_weight": 0.0, **_ENTROPY}),
    ("A2CLoss", "a2c", _GRADIENT, _ENTROPY),
    ("ReinforceLoss", "a2c", _GRADIENT, {}),
)
# A budget that holds every reset of the longest script.
_SHIFTED: Setting = {"shifted": True, "shifted_budget": 128}, {}
_CALLS: list[Setting] = [({}, {}), _SHIFTED, ({"n_envs": 2, "num_chunks": 2}, {})]
_TRACES: list[Setting] = [*_CALLS, ({"n_envs": 2, "time_dim": 0}, {})]
# Where steps are left out the trace is cut early, so the default budget is audited without a trace.
_ON_A_BUDGET: Setting = {"shifted": True, "lmbda": 0.0}, {"lam": 0.0}
_ESTIMATORS: Sweep = (
    (
        "GAE",
        [
            *_TRACES,
            _ON_A_BUDGET,
            ({"vectorized": True}, {}),
            ({"vectorized": True, "lmbda": 0.75}, {"lam": 0.75}),
            ({"average_gae": True}, {"normalize_advantages": True}),
        ],
        {},
    ),
    ("TD0Estimator", [*_CALLS, ({"shifted": True}, {})], {"lam": 0.0}),
    ("TD1Estimator", _TRACES, {"lam": 1.0}),
    (
        "TDLambdaEstimator",
        [
            ({}, {}),
            ({"lmbda": 0.75}, {"lam": 0.75}),
            *(({"vectorized": False, **a}, b) for a, b in (*_TRACES, _ON_A_BUDGET)),
        ],
        {},
    ),
    # On the policy's own steps every ratio is 1, which leaves the plain return.
    ("VTrace", [({}, {}), ({"continuous": True}, {"continuous": True})], {"lam": 1.0}),
)


def subjects() -> Iterator[Subject]:
    for name, kind, settings, declared in _LOSSES:
        yield from agents(name, kind, partial(_loss_update, name), settings, **declared)
    for name, settings, declared in _ESTIMATORS:
        yield from agents(name, "a2c", partial(_estimator_update, name), settings, **declared)
