"""The small operators that learners call most, beside the libraries' own, on `test_every_operator`'s inputs.

    pytest benchmarks/test_common_operators.py

An operator with a gradient is timed with its backward pass. These are plain torch, a dispatch for each step,
so parity is sought with the torch libraries. Jitted rlax, which fuses the steps, shows what that costs.
"""

import pytest
import torch

from benchmarks.test_every_operator import arguments, torch_call
from rlspec import impl
from rlspec.spec.registry import OPERATORS


def rlax_functions():
    import jax
    import jax.numpy as jnp
    import rlax

    def target(rule, rewards, terminated, gamma, *tables):
        first = jnp.zeros(len(rewards), int)
        return jax.vmap(rule)(jnp.zeros_like(tables[0]), first, rewards, gamma * ~terminated, *tables)

    def errors(q, actions, targets):
        return rlax.batched_index(q, actions) - targets

    return {
        "dqn_target": lambda rewards, next_q_target, terminated, gamma: target(
            rlax.q_learning, rewards, terminated, gamma, next_q_target
        ),
        "double_q_target": lambda rewards, next_q, next_q_target, terminated, gamma: target(
            rlax.double_q_learning, rewards, terminated, gamma, next_q_target, next_q
        ),
        "td_loss": lambda **x: 2 * rlax.l2_loss(errors(**x)).mean(),
        "huber_td_loss": lambda weights, delta, **x: (weights * rlax.huber_loss(errors(**x), delta)).mean(),
        "ppo_clip_loss": lambda log_probs, old_log_probs, advantages, clip: rlax.clipped_surrogate_pg_loss(
            jnp.exp(log_probs - old_log_probs), advantages, clip
        ),
        "categorical_entropy": lambda logits: -len(logits) * rlax.entropy_loss(logits, jnp.ones(len(logits))),
        "categorical_kl": lambda logits, other_logits: rlax.categorical_kl_divergence(logits, other_logits),
    }


def sb3_functions():
    from stable_baselines3.common import distributions as sb3
    from stable_baselines3.common.utils import polyak_update

    def categorical(logits):
        return sb3.CategoricalDistribution(logits.shape[-1]).proba_distribution(logits)

    def gaussian(mean, log_std):
        return sb3.DiagGaussianDistribution(mean.shape[-1]).proba_distribution(mean, log_std)

    def polyak(target_params, online_params, tau):
        updated = target_params.clone()
        polyak_update([online_params], [updated], tau)
        return updated

    return {
        "categorical_entropy": lambda logits: categorical(logits).entropy(),
        "categorical_kl": lambda logits, other_logits: sb3.kl_divergence(
            categorical(logits), categorical(other_logits)
        ),
        "gaussian_log_prob": lambda actions, mean, log_std: gaussian(mean, log_std).log_prob(actions),
        "gaussian_kl": lambda mean, log_std, other_mean, other_log_std: sb3.kl_divergence(
            gaussian(mean, log_std), gaussian(other_mean, other_log_std)
        ).sum(-1),
        "polyak_update": polyak,
    }


def torchrl_functions():
    from torchrl.modules import TanhNormal
    from torchrl.objectives import IQLLoss
    from torchrl.objectives.utils import distance_loss

    def squashed(pre_tanh, mean, log_std):
        policy = TanhNormal(mean, log_std.exp())
        (squash,) = policy.transforms
        # From the point before the squash, as inverting it would lose the saturated ones.
        return policy.base_dist.log_prob(pre_tanh) - squash.log_abs_det_jacobian(pre_tanh, None).sum(-1)

    return {
        "td_loss": lambda q, actions, targets: distance_loss(
            q.gather(-1, actions[:, None])[:, 0], targets, "l2"
        ).mean(),
        "expectile_loss": lambda values, targets, tau: IQLLoss.loss_value_diff(targets - values, tau).mean(),
        "tanh_gaussian_log_prob": squashed,
    }


PEERS = {
    "dqn_target": ["rlax"],
    "double_q_target": ["rlax"],
    "td_loss": ["rlax", "torchrl"],
    "huber_td_loss": ["rlax"],
    "polyak_update": ["sb3"],
    "ppo_clip_loss": ["rlax"],
    "categorical_entropy": ["rlax", "sb3"],
    "categorical_kl": ["rlax", "sb3"],
    "gaussian_log_prob": ["sb3"],
    "gaussian_kl": ["sb3"],
    "tanh_gaussian_log_prob": ["torchrl"],
    "expectile_loss": ["torchrl"],
}


def jax_call(function, inputs, carriers):
    import jax

    arrays = {key: jax.numpy.asarray(x.numpy()) for key, x in inputs.items() if torch.is_tensor(x)}

    def results(*values):
        return function(**inputs | dict(zip(arrays, values, strict=True)))

    places = tuple(map(list(arrays).index, carriers))
    jitted, values = (
        jax.jit(jax.grad(lambda *x: results(*x).sum(), places) if places else results),
        arrays.values(),
    )
    return lambda: jitted(*values)


@pytest.mark.parametrize("case", ["small", "large"])
@pytest.mark.parametrize("name", PEERS)
def test_beside_the_libraries(race, name, case):
    inputs, carriers = arguments(name, case), OPERATORS[name].carriers
    calls = {
        "rlax": lambda: jax_call(rlax_functions()[name], inputs, carriers),
        "sb3": lambda: torch_call(sb3_functions()[name], inputs, carriers),
        "torchrl": lambda: torch_call(torchrl_functions()[name], inputs, carriers),
    }

    def agree(ours, theirs):
        for mine, other in zip(*(x if carriers else [x] for x in (ours, theirs)), strict=True):
            scale = mine.abs().max().item()
            torch.testing.assert_close(torch.from_dlpack(other), mine, rtol=1e-3, atol=1e-5 * scale)

    peers = {peer: calls[peer] for peer in PEERS[name]}
    race(torch_call(getattr(impl, name), inputs, carriers), peers, target=1, agree=agree)
