"""rlax's habit: a function of one row, under vmap."""

import jax
import jax.numpy as jnp

from ..registry import right


@right("gae", "jax")
@jax.jit
def gae_associative_scan(rewards, values, next_values, terminated, truncated, gamma, lam):
    def row(deltas, decays):
        def join(later, earlier):
            return earlier[0] + earlier[1] * later[0], earlier[1] * later[1]

        return jax.lax.associative_scan(join, (deltas, decays), reverse=True)[0]

    deltas = rewards + gamma * jnp.where(terminated, 0, next_values) - values
    return jax.vmap(row)(deltas, jnp.where(terminated | truncated, 0, gamma * lam))


@right("storm_adaptive_step", "jax")
@jax.jit
def storm_adaptive_vmap(params, estimate, new_grad, old_grad, sum_squares, k, w, c):
    def row(x, d, new, old, squares):
        total, a = squares + new @ new, jnp.minimum(1, c * k**2 / jnp.cbrt(w + squares) ** 2)
        d = a * new + (1 - a) * (d + new - old)
        return x - k / jnp.cbrt(w + total) * d, d, total

    return jax.vmap(row)(params, estimate, new_grad, old_grad, sum_squares)


@right("storm_actor_step", "jax")
@jax.jit
def storm_actor_grad(logits, q, states, actions, eta):
    def row(table, values, s, a):
        score = jax.grad(lambda theta: jax.nn.log_softmax(theta[s])[a])(table)
        return table + eta * (values[s, a] - jax.nn.softmax(table[s]) @ values[s]) * score

    return jax.vmap(row)(logits, q, states, actions)
