"""LQL's loss and its gradient, beside every pair at once, as in the authors' code, and a loop in JAX."""

import torch

from benchmarks.losses import every_device, race_loss, sizes
from rlspec import impl

GAMMA = 0.99


def dense_loss(xp, steps, q, next_values, rewards, terminated, truncated):
    """In torch or jax.numpy. Each gap is a term in i plus a discounted term in j, which is the least work."""
    distance = steps - steps[:, None]
    discount = xp.where(distance >= 0, GAMMA ** abs(distance), 0)
    to_go = rewards @ discount.T
    ended = (terminated | truncated) * 1.0
    episode = ended.cumsum(1) - ended
    valid = (episode[:, :, None] == episode[:, None]) & (distance > 0)
    targets = rewards + GAMMA * xp.where(terminated, 0, next_values)
    lower = (to_go - q)[:, :, None] + discount * (targets - to_go)[:, None]
    upper = ((to_go - rewards) / GAMMA - next_values)[:, :, None] + discount * ((q - to_go) / GAMMA)[:, None]
    hinges = xp.where(valid, xp.where(lower > 0, lower, 0) ** 2 + xp.where(upper > 0, upper, 0) ** 2, 0)
    return ((targets - q) ** 2).mean() + hinges.sum() / valid.sum().clip(1)


def dense_in_jax():
    import jax.numpy as jnp

    return lambda q, *rest: dense_loss(jnp, jnp.arange(q.shape[1]), q, *rest)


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
        lambda *arrays: dense_loss(torch, steps, *arrays),
        {"JAX pairs": dense_in_jax, "JAX loop": loop_in_jax},
        floats + flags,
    )
