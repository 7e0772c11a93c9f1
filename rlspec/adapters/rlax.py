"""rlax is plain functions, so each is checked against its operator. None can express a time-out."""

# The library is optional, so its types are not read.
# mypy: disable-error-code="no-untyped-def, no-untyped-call"

from collections.abc import Iterator
from functools import partial

import jax
import rlax
from jax import numpy as jnp
from jax.lax import stop_gradient

from rlspec.adapters.subjects import Subject, Sweep, function
from rlspec.checking.declaration import declare

NOT_CHECKED = {
    "time-outs": "one discount for each step cannot express them",
    "categorical_q_learning, quantile_q_learning and their kin": "only their parts are operators",
    "MPO, PopArt, transformed returns, exploration bonuses and the rest": "there is no such operator",
}


def _lambda_returns(r_t, discount_t, v_t, lambda_):
    return rlax.lambda_returns(r_t, discount_t, v_t, lambda_)


def _td_lambda(r_t, discount_t, v_t, lambda_):
    """Here and below, an estimate of 0 makes the error the target."""
    return rlax.td_lambda(0 * r_t, r_t, discount_t, v_t, lambda_)


def _q_lambda(r_t, discount_t, v_t, lambda_):
    q_t = jnp.stack([v_t, jnp.full_like(v_t, -jnp.inf)], -1)
    return rlax.q_lambda(jnp.zeros_like(q_t), jnp.zeros(len(r_t), int), r_t, discount_t, q_t, lambda_)


def _discounted_returns(r_t, discount_t, v_t):
    return rlax.discounted_returns(r_t, discount_t, v_t)


def _n_step(n, r_t, discount_t, v_t):
    return rlax.n_step_bootstrapped_returns(r_t, discount_t, v_t, n)


def _vtrace(v_tm1, v_t, r_t, discount_t, rho_tm1, rho_max):
    return rlax.vtrace_td_error_and_advantage(v_tm1, v_t, r_t, discount_t, rho_tm1, 1.0, rho_max, rho_max)[:2]


def _leaky_vtrace(v_tm1, v_t, r_t, discount_t, rho_tm1, rho_max):
    steps = v_tm1, v_t, r_t, discount_t, rho_tm1
    return rlax.leaky_vtrace_td_error_and_advantage(*steps, 1.0, 1.0, rho_max, rho_max)[:2]


def _retrace(q, v_t, r_t, discount_t, log_ratios, lambda_):
    return rlax.retrace_continuous(q, q[1:], v_t, r_t, discount_t, log_ratios[1:], lambda_)


def _td(rewards, next_q, terminated, gamma):
    return jax.vmap(rlax.td_learning)(0 * rewards, rewards, gamma * ~terminated, next_q)


def _q_learning(rewards, next_q_target, terminated, gamma):
    taken = 0 * next_q_target, jnp.zeros(len(rewards), int)
    return jax.vmap(rlax.q_learning)(*taken, rewards, gamma * ~terminated, next_q_target)


def _double_q_learning(rewards, next_q, next_q_target, terminated, gamma):
    taken = 0 * next_q, jnp.zeros(len(rewards), int)
    return jax.vmap(rlax.double_q_learning)(*taken, rewards, gamma * ~terminated, next_q_target, next_q)


def _projection(probs, rewards, discounts, v_min, v_max):
    atoms = jnp.linspace(v_min, v_max, probs.shape[1])
    moved = rewards[:, None] + discounts[:, None] * atoms
    return jax.vmap(rlax.categorical_l2_project, (0, 0, None))(moved, probs, atoms)


def _quantile_loss(quantiles, targets):
    levels = (jnp.arange(quantiles.shape[1]) + 0.5) / quantiles.shape[1]
    row = partial(rlax.quantile_regression_loss, huber_param=1.5)
    return jax.vmap(row, (0, None, 0))(quantiles, levels, targets).mean()


def _clipped_surrogate(log_probs, old_log_probs, advantages, clip):
    return rlax.clipped_surrogate_pg_loss(jnp.exp(log_probs - stop_gradient(old_log_probs)), advantages, clip)


def _expectile(values, targets, tau):
    return rlax.expectile_loss(values, stop_gradient(targets), tau).mean()


def _kl(logits, other_logits):
    return jax.vmap(rlax.categorical_kl_divergence)(logits, other_logits)


def _log_prob(actions, mean, log_std):
    return rlax.gaussian_diagonal().logprob(actions, mean, jnp.exp(log_std))


_STYLE = {"style": "rlax"}
_VTRACE = {"returns": ("errors", "advantages"), "fixed": {"c_max": 1}, **_STYLE}
_FUNCTIONS: Sweep = (
    (
        "truncated_generalized_advantage_estimation",
        rlax.truncated_generalized_advantage_estimation,
        "gae",
        _STYLE,
    ),
    ("lambda_returns", _lambda_returns, "td_lambda", _STYLE),
    ("td_lambda", _td_lambda, "td_lambda", _STYLE),
    ("q_lambda", _q_lambda, "td_lambda", _STYLE),
    ("discounted_returns", _discounted_returns, "discounted_return", _STYLE),
    # One n, since each is compiled anew for each length.
    ("n_step_bootstrapped_returns", partial(_n_step, 3), "n_step_return", {"fixed": {"n": 3}, **_STYLE}),
    ("vtrace_td_error_and_advantage", _vtrace, "vtrace", _VTRACE),
    ("leaky_vtrace_td_error_and_advantage", _leaky_vtrace, "vtrace", _VTRACE),
    ("retrace_continuous", _retrace, "retrace", {"returns": "errors", **_STYLE}),
    ("td_learning", _td, "ddpg_target", {}),
    ("q_learning", _q_learning, "dqn_target", {}),
    ("double_q_learning", _double_q_learning, "double_q_target", {}),
    ("epsilon_greedy", lambda q, epsilon: rlax.epsilon_greedy(epsilon).probs(q), "epsilon_greedy", {}),
    ("categorical_l2_project", _projection, "categorical_projection", {}),
    # Its `stop_target_gradients` stops only the indicator, so the targets are the caller's to hold.
    (
        "quantile_regression_loss",
        _quantile_loss,
        "quantile_huber_loss",
        {"fixed": {"kappa": 1.5}, "detach": "caller"},
    ),
    ("clipped_surrogate_pg_loss", _clipped_surrogate, "ppo_clip_loss", {}),
    ("expectile_loss", _expectile, "expectile_loss", {}),
    ("softmax.entropy", lambda logits: rlax.softmax().entropy(logits), "categorical_entropy", {}),
    ("categorical_kl_divergence", _kl, "categorical_kl", {}),
    ("gaussian_diagonal.logprob", _log_prob, "gaussian_log_prob", {}),
)


def subjects() -> Iterator[Subject]:
    for name, candidate, operator, declared in _FUNCTIONS:
        yield function(name, declare(jax.jit(candidate), **declared), operator, "jax")
