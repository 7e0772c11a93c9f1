"""LQL's loss and its gradient, beside every pair at once, as in the authors' code, and a loop in JAX."""

from functools import partial

import torch
from torch.nn.functional import pad

from benchmarks.losses import every_device, race_loss, sizes
from rlspec import impl

GAMMA = 0.99


def dense_loss(xp, hold, steps, online, next_values, rewards, terminated, truncated):
    """In torch or jax.numpy. With the gradient written out, a compiler need keep no pairs for backward."""
    q = hold(online)
    distance = steps - steps[:, None]
    discount = xp.where(distance >= 0, GAMMA ** abs(distance), 0)
    to_go = rewards @ discount.T
    ended = (terminated | truncated) * 1.0
    episode = ended.cumsum(1) - ended
    valid = (episode[:, :, None] == episode[:, None]) & (distance > 0)
    targets = rewards + GAMMA * xp.where(terminated, 0, next_values)
    lower = (to_go - q)[:, :, None] + discount * (targets - to_go)[:, None]
    upper = ((to_go - rewards) / GAMMA - next_values)[:, :, None] + discount * ((q - to_go) / GAMMA)[:, None]
    lower, upper = xp.where(valid, lower.clip(0), 0), xp.where(valid, upper.clip(0), 0)
    slope = (upper * discount).sum(1) / GAMMA - lower.sum(2)
    hinges = (lower**2 + upper**2).sum(2) + 2 * slope * (online - q)
    return ((targets - online) ** 2).mean() + hinges.sum() / valid.sum().clip(1)


def loop_in_torch(online, next_values, rewards, terminated, truncated):
    """One distance at a time, time-major. Compiling unrolls it, so it suits only short rows."""
    q, after, paid, dead, late = (
        x.T.contiguous() for x in (online.detach(), next_values, rewards, terminated, truncated)
    )
    targets, alive = paid + GAMMA * after.masked_fill(dead, 0), ~(dead | late)
    bootstrapped, logged, valid = targets, q[1:], torch.ones_like(alive)
    squares = slope = count = 0
    for distance in range(1, len(q)):
        bootstrapped, valid = paid[:-distance] + GAMMA * bootstrapped[1:], alive[:-distance] & valid[1:]
        lower = (bootstrapped - q[:-distance]).relu() * valid
        upper = (logged - after[:-distance]).relu() * valid
        logged = paid[1:-distance] + GAMMA * logged[1:]
        early, later = (0, 0, 0, distance), (0, 0, distance, 0)
        squares, count = squares + pad(lower**2 + upper**2, early), count + pad(valid.float(), early)
        slope = slope - pad(lower, early) + GAMMA ** (distance - 1) * pad(upper, later)
    hinges = squares + 2 * slope * (online.T - q)
    return ((targets - online.T) ** 2).mean() + hinges.sum() / count.sum().clip(1)


def dense_in_jax():
    import jax

    return lambda q, *rest: dense_loss(
        jax.numpy, jax.lax.stop_gradient, jax.numpy.arange(q.shape[1]), q, *rest
    )


def loop_in_jax():
    """A scan over the distance between a pair's steps, time-major, which also sums the gradient."""
    import jax
    import jax.numpy as jnp

    def value_and_gradient(*arrays):
        q, next_values, rewards, terminated, truncated = (x.T for x in arrays)
        length = len(q)
        targets = rewards + GAMMA * jnp.where(terminated, 0, next_values)
        alive = ~(terminated | truncated)
        earlier = [jnp.pad(x, ((length, 0), (0, 0))) for x in (rewards, next_values, alive)]

        def step(state, distance):
            bootstrapped, logged, ahead, behind, squares, slope, count = state
            paid, after, linked = (
                jax.lax.dynamic_slice_in_dim(x, length - distance, length) for x in earlier
            )
            bootstrapped = rewards + GAMMA * jnp.pad(bootstrapped[1:], ((0, 1), (0, 0)))
            ahead, behind = alive & jnp.pad(ahead[1:], ((0, 1), (0, 0))), behind & linked
            lower = jnp.where(ahead, jnp.maximum(bootstrapped - q, 0), 0)
            upper = jnp.where(behind, jnp.maximum(logged - after, 0), 0)
            sums = squares + lower**2 + upper**2, slope - lower + GAMMA ** (distance - 1) * upper
            return (bootstrapped, paid + GAMMA * logged, ahead, behind, *sums, count + ahead), None

        yes, zero = jnp.ones_like(alive), jnp.zeros_like(q)
        start = targets, q, yes, yes, zero, zero, zero
        (*_, squares, slope, count), _ = jax.lax.scan(step, start, jnp.arange(1, length), unroll=length <= 8)
        pairs, errors = count.sum().clip(1), q - targets
        return (errors**2).mean() + squares.sum() / pairs, 2 * (errors / q.size + slope / pairs).T

    loss = jax.custom_vjp(lambda *arrays: value_and_gradient(*arrays)[0])
    loss.defvjp(value_and_gradient, lambda gradient, cotangent: (cotangent * gradient, *[None] * 4))
    return loss


@every_device
@sizes((256, 8), (4096, 8), (262_144, 8), (256, 64), (16_384, 32), (256, 512))
def test_lql_loss(race, size, device):
    torch.manual_seed(0)
    floats = [torch.randn(size, device=device) for _ in range(3)]
    # Most rows hold one episode, so few pairs can be skipped.
    flags = [torch.rand(size, device=device) < 0.1 / size[1] for _ in range(2)]
    steps = torch.arange(size[1], device=device)
    race_loss(
        race,
        lambda *arrays: impl.lql_loss(*arrays, GAMMA, 1.0),
        loop_in_torch if size[1] <= 8 else partial(dense_loss, torch, torch.detach, steps),
        {"JAX pairs": dense_in_jax, "JAX loop": loop_in_jax},
        floats + flags,
    )
