"""`torch.ops.rlspec.novelty` and `torch.ops.rlspec.closest`: a tree on the CPU, and plain torch elsewhere.

Neither has a gradient, so both take detached arrays.
"""

import torch
from torch import Tensor

from rlspec.impl.kernels.eager import is_transformed
from rlspec.impl.kernels.nearest import plain
from rlspec.impl.validation import check_axes


def novelty(fitness: Tensor, points: Tensor, k: int) -> Tensor:
    """Each point's mean distance to the k nearest others that are at least as fit, or +inf with none.

    A point that is not finite, or whose fitness is NaN or -inf, is nobody's rival and scores -inf.
    """
    scores: Tensor = (plain if is_transformed() else torch.ops.rlspec).novelty(fitness, points, k)
    return scores


def closest(queries: Tensor, points: Tensor) -> Tensor:
    """The index of each query's nearest point, the lowest if tied; -1 if a distance is NaN or none finite."""
    indices: Tensor = (plain if is_transformed() else torch.ops.rlspec).closest(queries, points)
    return indices


def _novelty_on_cpu(fitness: Tensor, points: Tensor, k: int) -> Tensor:
    from rlspec.impl.kernels.nearest import cpu

    check_axes(fitness=(fitness, "N"), points=(points, "N D"))
    scores = cpu.novelty(fitness.double().numpy(force=True), points.double().numpy(force=True), k)
    return torch.from_numpy(scores).to(points.dtype)


def _closest_on_cpu(queries: Tensor, points: Tensor) -> Tensor:
    from rlspec.impl.kernels.nearest import cpu

    tree = cpu.Tree(points.double().numpy(force=True), queries=len(queries))
    return torch.from_numpy(tree.closest(queries.double().numpy(force=True)))


_TAGS = (torch.Tag.pt2_compliant_tag,)
torch.library.define("rlspec::novelty", "(Tensor fitness, Tensor points, SymInt k) -> Tensor", tags=_TAGS)
torch.library.impl("rlspec::novelty", "default", plain.novelty)
torch.library.impl("rlspec::novelty", "cpu", _novelty_on_cpu)
torch.library.register_fake("rlspec::novelty", lambda fitness, points, k: points.new_empty(fitness.shape))

torch.library.define("rlspec::closest", "(Tensor queries, Tensor points) -> Tensor", tags=_TAGS)
torch.library.impl("rlspec::closest", "default", plain.closest)
torch.library.impl("rlspec::closest", "cpu", _closest_on_cpu)
torch.library.register_fake(
    "rlspec::closest", lambda queries, points: queries.new_empty(queries.shape[0], dtype=torch.int64)
)
