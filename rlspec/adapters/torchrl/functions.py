"""TorchRL's plain functions, and the parts of its modules that are one operator."""

# The library is optional, so its types are not read.
# mypy: disable-error-code="no-untyped-def, no-untyped-call"

from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import torch
from tensordict import TensorDict
from torchrl.modules import DistributionalQValueActor, NoisyLinear, QValueActor
from torchrl.objectives import DiscreteCQLLoss, DistributionalDQNLoss, IQLLoss
from torchrl.objectives.utils import _clip_value_loss, distance_loss
from torchrl.objectives.value import functional

from rlspec.adapters.subjects import Settings, Subject, function
from rlspec.checking.declaration import declare


def _td_lambda(estimate, gamma, lmbda, next_state_value, reward, done, terminated):
    return estimate(gamma, lmbda, next_state_value, reward, done, terminated)


def _td_one(estimate, gamma, next_state_value, reward, done, terminated):
    return estimate(gamma, next_state_value, reward, done, terminated)


def _advantages(estimate, gamma, lmbda, state_value, next_state_value, reward, done, terminated):
    return estimate(gamma, lmbda, state_value, next_state_value, reward, done, terminated)


def _each_step(estimate, gamma, *rest):
    """A gamma for each step, as n-step windows have, takes other paths through these functions."""
    return estimate(torch.full_like(rest[-3], gamma), *rest)


def _td_zero(rewards, next_q, terminated, gamma):
    return functional.td0_return_estimate(gamma, next_q[:, None], rewards[:, None], terminated[:, None])[:, 0]


def _vtrace(gamma, log_ratios, state_value, next_state_value, reward, done, terminated, rho_max, c_max):
    steps = state_value, next_state_value, reward, done, terminated
    return functional.vtrace_advantage_estimate(
        gamma, log_ratios, torch.zeros_like(reward), *steps, rho_max, c_max
    )


def _squared(q, actions, targets):
    return distance_loss(q.gather(1, actions[:, None])[:, 0], targets.detach(), "l2").mean()


def _huber(q, actions, targets, weights):
    losses = distance_loss(q.gather(1, actions[:, None])[:, 0], targets.detach(), "smooth_l1")
    return (weights.detach() * losses).mean()


def _value_clip(values, old_values, returns, clip):
    targets = returns.detach()
    losses, _ = _clip_value_loss(old_values.detach(), values, clip, targets, (values - targets) ** 2, "l2")
    return losses.mean()


def _expectile(values, targets, tau):
    return IQLLoss.loss_value_diff(targets.detach() - values, tau).mean()


def _cql_penalty(q, actions):
    actor = QValueActor(torch.nn.Identity(), action_space="categorical")
    loss = DiscreteCQLLoss(actor, action_space="categorical", delay_value=False)
    keys = loss.tensor_keys
    return loss.cql_loss(TensorDict({keys.pred_val: q, keys.action: actions}, [len(q)]))[0]


def _noisy_linear(features, weight_mean, weight_scale, bias_mean, bias_scale, input_noise, output_noise):
    layer = NoisyLinear(len(input_noise), len(output_noise), use_exploration_type=False)
    with patch.object(torch, "randn", side_effect=[input_noise.clone(), output_noise.clone()]):
        layer.reset_noise()
    weights = {"weight_mu": weight_mean, "weight_sigma": weight_scale}
    return torch.func.functional_call(
        layer, weights | {"bias_mu": bias_mean, "bias_sigma": bias_scale}, features
    )


def _projection(probs, rewards, discounts, v_min, v_max):
    """The loss's target, read off as minus its gradient in the log-probabilities."""
    rows, count = probs.shape
    atoms = torch.linspace(v_min, v_max, count)
    actor = DistributionalQValueActor(
        torch.nn.Identity(), atoms, action_space="one-hot", make_log_softmax=False
    )
    loss = DistributionalDQNLoss(actor, gamma=1, delay_value=False, reduction="sum")
    loss.gamma = discounts[:, None]
    log_probs, live = torch.zeros(rows, count, 1, requires_grad=True), torch.zeros(rows, 1, dtype=torch.bool)
    after = {
        "observation": probs.log()[..., None],
        "reward": rewards[:, None],
        "done": live,
        "terminated": live,
    }
    with torch.enable_grad():
        batch = TensorDict({"observation": log_probs, "action": ~live, "next": after}, [rows])
        return -torch.autograd.grad(loss(batch)["loss"], log_probs)[0][..., 0]


# A crash at one value of gamma or lam ends a check, so the vectorised functions also get a usual and a
# short trace on their own.
_TRACES: tuple[Settings, ...] = {}, {"gamma": 0.99, "lam": 0.95}, {"gamma": 0.5, "lam": 0.0005}
_DISCOUNTS: tuple[Settings, ...] = {}, {"gamma": 0.9}
_RETURNS = (
    ("generalized_advantage_estimate", _advantages, "gae", _TRACES[:1]),
    ("vec_generalized_advantage_estimate", _advantages, "gae", _TRACES),
    ("td_lambda_advantage_estimate", _advantages, "gae", _TRACES[:1]),
    ("vec_td_lambda_advantage_estimate", _advantages, "gae", _TRACES[:2]),
    ("td_lambda_return_estimate", _td_lambda, "td_lambda", _TRACES[:1]),
    ("vec_td_lambda_return_estimate", _td_lambda, "td_lambda", _TRACES),
    ("td1_return_estimate", _td_one, "discounted_return", _DISCOUNTS[:1]),
    ("vec_td1_return_estimate", _td_one, "discounted_return", _DISCOUNTS),
)


def subjects() -> Iterator[Subject]:
    for name, call, operator, settings in _RETURNS:
        theirs = getattr(functional, name)
        for fixed in settings:
            candidate = declare(partial(call, theirs), "torchrl", fixed=fixed)
            yield function(name, candidate, operator, **fixed)
        candidate = declare(partial(call, partial(_each_step, theirs)), "torchrl")
        yield function(name, candidate, operator, gamma="one for each step")
    for fixed in _DISCOUNTS:
        candidate = declare(functional.reward2go, "torchrl", fixed={"next_values": 0, **fixed})
        yield function("reward2go", candidate, "discounted_return", **fixed)
    yield function("td0_return_estimate", _td_zero, "ddpg_target")
    vtrace = declare(_vtrace, "torchrl", returns=("advantages", "targets"))
    yield function("vtrace_advantage_estimate", vtrace, "vtrace")
    yield function("distance_loss", _squared, "td_loss", loss_function="l2")
    huber = declare(_huber, fixed={"delta": 1})
    yield function("distance_loss", huber, "huber_td_loss", loss_function="smooth_l1")
    yield function("_clip_value_loss", _value_clip, "ppo_value_clip_loss")
    yield function("IQLLoss.loss_value_diff", _expectile, "expectile_loss")
    yield function("DiscreteCQLLoss.cql_loss", _cql_penalty, "cql_penalty")
    yield function("NoisyLinear", _noisy_linear, "noisy_linear")
    yield function("DistributionalDQNLoss", _projection, "categorical_projection", support="any")
