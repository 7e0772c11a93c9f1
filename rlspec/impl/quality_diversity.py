"""Archives of diverse solutions, and the parts of a critic that has no target network.

A fitness of -inf marks an empty slot or cell. A candidate whose fitness is NaN counts as empty too.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rlspec.impl.distributional import categorical_cross_entropy, categorical_projection
from rlspec.impl.kernels.eager import is_transformed
from rlspec.impl.kernels.nearest import operator as nearest
from rlspec.impl.precision import widened
from rlspec.impl.primitives import refuse_stray_index
from rlspec.impl.validation import (
    check_axes,
    check_count,
    check_flags,
    check_floating,
    check_indices,
    check_range,
    check_same_shape,
)

__all__ = [
    "archive_insert", "batch_norm", "coverage", "cvt_cell", "dns_survivors", "dominated_novelty", "grid_cell",
    "joint_batch_norm", "qd_score", "target_free_loss", "weight_norm",
]  # fmt: skip


def dominated_novelty(fitness: Tensor, descriptors: Tensor, k: int) -> Tensor:
    """The mean distance to the k nearest others that are at least as fit, or +inf if there is none.

    Memory is linear in N. An empty slot, or one whose descriptor is not finite, competes with nobody and
    scores -inf.
    """
    check_floating(fitness=fitness, descriptors=descriptors)
    check_axes(fitness=(fitness, "N"), descriptors=(descriptors, "N D"))
    check_count("k", k)
    check_count("the number of descriptor dimensions", descriptors.shape[-1])
    return nearest.novelty(fitness.detach(), widened(descriptors.detach()), k).to(descriptors.dtype)


def dns_survivors(
    fitness: Tensor, descriptors: Tensor, k: int, capacity: int, *, protect_leader: bool = True
) -> Tensor:
    """A mask [N] of the `capacity` highest dominated-novelty scores. Ties go to the lower index.

    One of the fittest survives. The published rule, `protect_leader=False`, can evict all tied leaders.
    """
    check_floating(descriptors=descriptors)
    check_count("capacity", capacity)
    scores = dominated_novelty(fitness, widened(descriptors), k)
    live = scores > -math.inf
    if protect_leader and len(scores):
        leaders = live & (fitness == torch.where(live, fitness, -math.inf).amax())
        scores = scores.scatter(0, torch.where(leaders, scores, -math.inf).argmax(0, keepdim=True), math.inf)
    kept = scores.argsort(descending=True, stable=True)[:capacity]
    return torch.zeros_like(live).scatter(0, kept, True) & live


def grid_cell(descriptors: Tensor, low: Tensor, high: Tensor, bins: int | Sequence[int]) -> Tensor:
    """The row-major index of each descriptor's cell. `bins` may differ by dimension.

    Points on or beyond the bounds go to the outermost cells. One that holds NaN gets -1, as do all unless
    low < high.
    """
    check_floating(descriptors=descriptors, low=low, high=high)
    check_axes(descriptors=(descriptors, "... D"), low=(low, "D"), high=(high, "D"))
    counts = list(bins) if isinstance(bins, Sequence) else [bins] * len(low)
    if len(counts) != len(low):
        raise ValueError(f"bins has {len(counts)} entries, but descriptors have {len(low)} dimensions")
    for count in counts:
        check_count("bins", count)
    if math.prod([int(count) for count in counts]) >= 2**63:
        raise ValueError(f"bins={bins} gives more cells than an int64 can number")
    # A tensor made from a list would be a copy from the host, which a CUDA graph cannot hold.
    sizes = torch.full_like(low, counts[0] if counts else 1, dtype=torch.int64)
    for axis, count in enumerate(counts):
        if count != counts[0]:
            sizes[axis].fill_(count)
    start = widened(low)
    offsets, widths = widened(descriptors) - start, widened(high) - start
    # inf / inf is NaN, and the bound is the largest float32 that converts to an int64.
    places = (offsets * sizes / widths).nan_to_num(0).clamp(0, 2.0**63 - 2.0**39).long().minimum(sizes - 1)
    cells = (places * (sizes.prod() // sizes.cumprod(0))).sum(-1)
    return cells.masked_fill((offsets.isnan() | ~(widths > 0)).any(-1), -1)


def cvt_cell(descriptors: Tensor, centroids: Tensor) -> Tensor:
    """The index of each descriptor's nearest centroid, the lowest if tied; -1 if it is not finite."""
    check_floating(descriptors=descriptors, centroids=centroids)
    check_axes(descriptors=(descriptors, "... D"), centroids=(centroids, "N D"))
    check_count("the number of centroids", len(centroids))
    check_count("the number of descriptor dimensions", descriptors.shape[-1])
    points = widened(descriptors.detach()).reshape(-1, descriptors.shape[-1])
    if is_transformed():
        # The result is allocated like the points, so torch.vmap must map them if it maps the centroids.
        points = points + torch.zeros_like(centroids[0], dtype=points.dtype)
    return nearest.closest(points, widened(centroids.detach())).reshape(descriptors.shape[:-1])


def archive_insert(elite_fitness: Tensor, cells: Tensor, fitness: Tensor) -> Tensor:
    """Each cell's best fitness [..., C] once the candidates [..., K] have competed. Cell -1 is no cell."""
    check_floating(elite_fitness=elite_fitness, fitness=fitness)
    check_indices(cells=cells)
    check_axes(elite_fitness=(elite_fitness, "... C"), cells=(cells, "... K"), fitness=(fitness, "... K"))
    index = cells.long()
    offered = torch.where(fitness.isnan() | (index == -1), -math.inf, fitness.detach()).to(
        elite_fitness.dtype
    )
    try:
        return elite_fitness.detach().scatter_reduce(-1, torch.where(index == -1, 0, index), offered, "amax")
    except RuntimeError:
        refuse_stray_index("cells", index, -1, elite_fitness.shape[-1])
        raise


def qd_score(elite_fitness: Tensor, offset: float) -> Tensor:
    """The sum of fitness - offset over the filled cells, along the last axis."""
    check_floating(elite_fitness=elite_fitness)
    check_axes(elite_fitness=(elite_fitness, "... C"))
    check_range("offset", offset, open_low=True, open_high=True)
    gains = torch.where(elite_fitness == -math.inf, 0, widened(elite_fitness) - offset)
    return gains.sum(-1).to(elite_fitness.dtype)


def coverage(elite_fitness: Tensor) -> Tensor:
    """The share of cells that are filled, along the last axis."""
    check_floating(elite_fitness=elite_fitness)
    check_axes(elite_fitness=(elite_fitness, "... C"))
    return (elite_fitness > -math.inf).to(widened(elite_fitness).dtype).mean(-1).to(elite_fitness.dtype)


def weight_norm(directions: Tensor, gains: Tensor) -> Tensor:
    """Each row of `directions` [..., D], scaled to the length `gains` [...]. A row of zeros stays zero."""
    check_floating(directions=directions, gains=gains)
    check_axes(directions=(directions, "... D"), gains=(gains, "..."))
    wide = widened(directions)
    # The result does not depend on a row's scale, so it is set where squares neither overflow nor vanish.
    largest = wide.detach().abs().amax(-1, keepdim=True)
    scaled = wide / torch.where(largest == 0, 1, largest)
    lengths = (scaled.square().sum(-1, keepdim=True) + (largest == 0)).sqrt()
    return (scaled * (gains.unsqueeze(-1) / lengths)).to(directions.dtype)


def batch_norm(features: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
    """`features` [..., N, D], normalised by the mean and biased variance of their own N rows."""
    check_floating(features=features, scale=scale, shift=shift)
    check_axes(features=(features, "... N D"), scale=(scale, "D"), shift=(shift, "D"))
    check_range("eps", eps, 0, math.inf, open_low=True, open_high=True)
    wide = widened(features)
    centred = wide - wide.mean(-2, keepdim=True)
    factor = scale * (centred.square().mean(-2, keepdim=True) + eps).rsqrt()
    return torch.addcmul(widened(shift), centred, factor).to(features.dtype)


def joint_batch_norm(
    features: Tensor, next_features: Tensor, scale: Tensor, shift: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """Both halves of a target-free pass, normalised by the statistics that they share."""
    check_floating(features=features, next_features=next_features)
    check_axes(features=(features, "... N D"), next_features=(next_features, "... N D"))
    # Widened first: under autocast to one half-precision dtype, `cat` refuses the other.
    both = torch.cat([widened(features), widened(next_features)], -2)
    now, after = batch_norm(both, scale, shift, eps).chunk(2, -2)
    dtype = torch.promote_types(features.dtype, next_features.dtype)
    return now.to(dtype), after.to(dtype)


def target_free_loss(
    logits: Tensor,
    next_logits: Tensor,
    rewards: Tensor,
    next_log_probs: Tensor,
    terminated: Tensor,
    gamma: float,
    alpha: float,
    v_min: float,
    v_max: float,
) -> Tensor:
    """The categorical loss of critics [..., E, N], summed over E. Only `logits` carry gradient.

    The target is the soft backup of the critic whose next distribution has the smallest mean.
    """
    check_floating(logits=logits, next_logits=next_logits, rewards=rewards, next_log_probs=next_log_probs)
    check_flags(terminated=terminated)
    check_same_shape(rewards=rewards, next_log_probs=next_log_probs, terminated=terminated)
    check_axes(logits=(logits, "... E N"), next_logits=(next_logits, "... E N"), rewards=(rewards, "..."))
    check_range("gamma", gamma, 0, 1)
    check_range("alpha", alpha, 0, math.inf, open_high=True)
    probs = widened(next_logits.detach()).softmax(-1)
    # Atoms rise with their index, so the mean index ranks the critics as the mean return does.
    steps = torch.arange(probs.shape[-1], dtype=probs.dtype, device=probs.device)
    chosen = probs.take_along_dim((probs * steps).sum(-1, keepdim=True).argmin(-2, keepdim=True), -2).squeeze(
        -2
    )
    soft = widened(rewards) - gamma * alpha * torch.where(terminated, 0, widened(next_log_probs))
    targets = categorical_projection(chosen, soft, (~terminated).to(probs.dtype) * gamma, v_min, v_max)
    loss = categorical_cross_entropy(widened(logits), targets.unsqueeze(-2).expand_as(logits))
    return (loss * logits.shape[-2]).to(logits.dtype)
