"""Dominated novelty beside pyribs, and nearest centroids beside the SciPy tree that pyribs uses."""

import pytest
import torch

from rlspec import impl

# pyribs holds several [N, N] arrays: 240 GB at 100,000 items.
MOST_FOR_PYRIBS = 10_000
SIZES = [(256, 2), (1000, 2), (2048, 32), (10_000, 4), (100_000, 2), (100_000, 6)]


@pytest.mark.parametrize(("count", "dimensions"), SIZES)
def test_dominated_novelty(race, count, dimensions):
    torch.manual_seed(0)
    fitness, descriptors = torch.randn(count), torch.rand(count, dimensions)

    def pyribs_peer():
        from ribs.archives import DNSArchive

        archive = DNSArchive(solution_dim=1, measure_dim=dimensions, capacity=count, k_neighbors=3)
        return lambda: archive.compute_dns(descriptors.numpy(), fitness.numpy())

    race(
        lambda: impl.dominated_novelty(fitness, descriptors, 3),
        {"pyribs": pyribs_peer} if count <= MOST_FOR_PYRIBS else {},
        note=lambda seconds: f"{seconds / count * 1e9:,.0f} ns an item",
    )


@pytest.mark.parametrize("count", [1000, 100_000])
@pytest.mark.parametrize("batch", [16, 4096])
def test_cvt_cell(race, batch, count):
    """Both start from the bare centroids. `test_stateful.py` times archives, which keep their trees."""
    torch.manual_seed(0)
    descriptors, centroids = torch.rand(batch, 4), torch.rand(count, 4)

    def scipy_peer():
        from scipy.spatial import KDTree

        return lambda: KDTree(centroids.numpy(), balanced_tree=False).query(descriptors.numpy())[1]

    race(lambda: impl.cvt_cell(descriptors, centroids), {"scipy": scipy_peer}, rtol=0)
