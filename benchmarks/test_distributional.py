"""The categorical projection, and the two distributional losses with their gradients."""

from functools import partial

import torch
from torch.nn import functional

from benchmarks.losses import compiled, every_device, jitted, race_loss, sizes
from rlspec import impl

V_MIN, V_MAX, KAPPA = -10.0, 10.0, 1.0
# rlax's projection forms every pair of atoms. Past this many it takes seconds, and is never the fastest.
MOST_PAIRS = 2**28


def scattered_projection(probs, rewards, discounts):
    top = probs.shape[1] - 1
    atoms = torch.linspace(V_MIN, V_MAX, top + 1, device=probs.device)
    moved = (rewards[:, None] + discounts[:, None] * atoms).clamp(V_MIN, V_MAX)
    position = (moved - V_MIN) * (top / (V_MAX - V_MIN))
    lower = position.long().clamp(max=top - 1)
    share = (position - lower) * probs
    return torch.zeros_like(probs).scatter_add_(1, lower, probs - share).scatter_add_(1, lower + 1, share)


@every_device
@sizes((256, 51), (4096, 101), (262_144, 51), (256, 601))
def test_categorical_projection(race, size, device):
    torch.manual_seed(0)
    rows, atoms = size
    batch = torch.randn(size).softmax(-1), torch.randn(rows), 0.99 * (torch.rand(rows) > 0.01)
    batch = [x.to(device) for x in batch]

    def rlax_peer():
        import jax
        import rlax

        support = jax.numpy.linspace(V_MIN, V_MAX, atoms)
        return jitted(
            jax.vmap(lambda p, r, d: rlax.categorical_l2_project(r + d * support, p, support)), batch
        )

    def jax_peer():
        import jax
        import jax.numpy as jnp

        def project(probs, reward, discount):
            moved = jnp.clip(reward + discount * jnp.linspace(V_MIN, V_MAX, atoms), V_MIN, V_MAX)
            position = (moved - V_MIN) * ((atoms - 1) / (V_MAX - V_MIN))
            lower = jnp.minimum(position.astype(jnp.int32), atoms - 2)
            share = (position - lower) * probs
            below = jnp.zeros_like(probs).at[lower].add(probs - share, mode="promise_in_bounds")
            return below.at[lower + 1].add(share, mode="promise_in_bounds")

        return jitted(jax.vmap(project), batch)

    def calling(project):
        return lambda: project(*batch)

    peers = {
        "eager torch": lambda: calling(scattered_projection),
        "compiled torch": lambda: calling(compiled(scattered_projection)),
        "JAX scatter": jax_peer,
    }
    if rows * atoms**2 <= MOST_PAIRS:
        peers["rlax"] = rlax_peer
    race(lambda: impl.categorical_projection(*batch, V_MIN, V_MAX), peers, atol=2e-5)


@every_device
@sizes((256, 51), (4096, 101), (262_144, 51))
def test_categorical_cross_entropy(race, size, device):
    torch.manual_seed(0)
    arrays = torch.randn(size, device=device), torch.randn(size, device=device).softmax(-1)

    def in_rlax():
        import jax
        import rlax

        return lambda logits, targets: jax.vmap(rlax.categorical_cross_entropy)(targets, logits).mean()

    race_loss(race, impl.categorical_cross_entropy, functional.cross_entropy, {"rlax": in_rlax}, arrays)


def sums_over_targets(xp, levels, quantiles, targets):
    """Each quantile's loss and slope, in torch or jax.numpy."""
    errors = quantiles[:, None] - targets[:, :, None]
    clipped = errors.clip(-KAPPA, KAPPA)
    pull = xp.where(errors > 0, 1 - levels, levels) * clipped
    return (pull * (errors - 0.5 * clipped)).sum(1), pull.sum(1)


@every_device
@sizes((256, 32), (256, 200), (4096, 64), (32_768, 32), (262_144, 8))
def test_quantile_huber_loss(race, size, device):
    torch.manual_seed(0)
    arrays = torch.randn(size, device=device), torch.randn(size, device=device)
    levels = (torch.arange(size[1], device=device) + 0.5) / size[1]

    def in_rlax():
        import jax
        from rlax._src.value_learning import quantile_regression_loss

        each = jax.vmap(lambda q, y: quantile_regression_loss(q, levels.cpu().numpy(), y, KAPPA))
        return lambda *batch: each(*batch).mean()

    # With the gradient written out, a compiler keeps no pairs for backward, and is many times faster.
    def in_torch(quantiles, targets):
        held = quantiles.detach()
        losses, slopes = sums_over_targets(torch, levels, held, targets)
        return (losses + slopes * (quantiles - held)).mean()

    def loop_in_jax():
        import jax

        def loss(quantiles, targets):
            held, zeros = jax.lax.stop_gradient(quantiles), jax.numpy.zeros_like(quantiles)

            def add(sums, target):
                terms = sums_over_targets(jax.numpy, levels.cpu().numpy(), held, target[:, None])
                return (sums[0] + terms[0], sums[1] + terms[1]), None

            (losses, slopes), _ = jax.lax.scan(add, (zeros, zeros), targets.T, unroll=8)
            return (losses + slopes * (quantiles - held)).mean()

        return loss

    ours = partial(impl.quantile_huber_loss, kappa=KAPPA)
    race_loss(race, ours, in_torch, {"rlax": in_rlax, "JAX loop": loop_in_jax}, arrays)
