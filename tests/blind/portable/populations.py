"""Quality diversity."""

import math

from .arrays import portable


def squared_distances(points, others):
    return ((points[:, None] - others) ** 2).sum(2)


@portable("numpy")
def dominated_novelty(xp, fitness, descriptors, k):
    competes = (fitness >= fitness[:, None]) & ~xp.eye(len(fitness), dtype=bool)
    distances = xp.where(competes, xp.sqrt(squared_distances(descriptors, descriptors)), math.inf)
    nearest = xp.sort(distances, 1)[:, :k]
    found = xp.isfinite(nearest)
    return xp.where(
        found[:, 0], xp.where(found, nearest, 0).sum(1) / xp.clip(found.sum(1), 1, None), math.inf
    )


@portable("numpy")
def dns_survivors(xp, fitness, descriptors, k, capacity):
    is_leader = xp.arange(len(fitness)) == fitness.argmax()
    scores = xp.where(is_leader, math.inf, dominated_novelty(xp, fitness, descriptors, k))
    return (-scores).argsort().argsort() < capacity


@portable("numpy")
def grid_cell(xp, descriptors, low, high, bins):
    cells = xp.cast(xp.clip(xp.floor((descriptors - low) / (high - low) * bins), 0, bins - 1), xp.int32)
    return (cells * bins ** (len(low) - 1 - xp.arange(len(low)))).sum(1)


@portable("numpy", "jit")
def cvt_cell(xp, descriptors, centroids):
    return squared_distances(descriptors, centroids).argmin(1)


@portable("numpy", "jit")
def archive_insert(xp, elite_fitness, cells, fitness):
    offered = xp.where(cells == xp.arange(len(elite_fitness))[:, None], fitness, -math.inf)
    return xp.maximum(elite_fitness, xp.amax(offered, 1))


@portable("numpy", "jit")
def qd_score(xp, elite_fitness, offset):
    return xp.where(elite_fitness > -math.inf, elite_fitness - offset, 0).sum()


@portable("numpy", "aot_eager")
def coverage(xp, elite_fitness):
    return xp.cast(xp.isfinite(elite_fitness), elite_fitness.dtype).mean()


@portable("numpy", "aot_eager")
def weight_norm(xp, directions, gains):
    return directions * (gains * (directions**2).sum(1) ** -0.5)[:, None]


@portable("numpy", "jit")
def batch_norm(xp, features, scale, shift, eps):
    centred = features - features.mean(0)
    return centred * (scale * ((centred**2).mean(0) + eps) ** -0.5) + shift


@portable("numpy")
def joint_batch_norm(xp, features, next_features, scale, shift, eps):
    both = batch_norm(xp, xp.concatenate([features, next_features]), scale, shift, eps)
    return both[: len(features)], both[len(features) :]
