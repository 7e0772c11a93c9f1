"""LQL's loss in plain torch, a few distances at a time."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlspec.impl.kernels.losses import partners_at_once, quadratic


def loss(
    q: Tensor, next_values: Tensor, rewards: Tensor, terminated: Tensor, truncated: Tensor,
    gamma: float, hinge_weight: float, chunk_size: float,
) -> Tensor:  # fmt: skip
    steps, size = [rewards, terminated, truncated], int(chunk_size)
    if q.ndim == next_values.ndim:
        q, steps = q.unsqueeze(-2), [x.unsqueeze(-1) for x in steps]
    rewards, terminated, truncated = (x.unsqueeze(-3) for x in steps)
    chunks = _chunks(next_values.unsqueeze(-2), rewards, terminated, truncated, gamma, size)
    held, whole = q.detach(), chunks.opens_in == chunks.closes_in
    errors, count = (chunks.target - held).where(whole, 0), whole.sum().clamp(min=1)
    value, slope, curvature = _hinges(held, chunks, gamma, size, rewards.shape[-1])
    value = errors.square().sum() / count + hinge_weight * value
    slope = hinge_weight * slope - errors / count
    curvature = hinge_weight * curvature + whole.to(q.dtype) / count
    return quadratic(q, value, 2 * slope, 2 * curvature) / q.shape[-2]


class _Chunks(NamedTuple):
    """Each is [..., 1, N]. Episodes are numbered along the row."""

    target: Tensor
    next_values: Tensor
    earned: Tensor  # the discounted rewards up to the next evaluated chunk
    skipped: Tensor  # those of them after this chunk, discounted from there
    opens_in: Tensor  # the episode of its first step
    closes_in: Tensor  # and of its last


def _powers(gamma: float, first: int, step: int, count: int, like: Tensor) -> Tensor:
    exponents = torch.arange(first, first + step * count, step, dtype=torch.float64, device=like.device)
    powers: Tensor = gamma**exponents
    return powers.to(like.dtype)


def _chunks(
    next_values: Tensor, rewards: Tensor, terminated: Tensor, truncated: Tensor, gamma: float, size: int
) -> _Chunks:
    stride = rewards.shape[-1]
    powers = _powers(gamma, 0, 1, stride, rewards)
    own = (rewards[..., :size] * powers[:size]).sum(-1)
    skipped = (rewards[..., size:] * powers[: stride - size]).sum(-1)
    ended = (terminated | truncated).int()
    episodes = ended.flatten(-2).cumsum(-1, dtype=torch.int32).view(ended.shape) - ended
    target = own + gamma**size * next_values.masked_fill(terminated[..., size - 1], 0)
    return _Chunks(
        target, next_values, own + gamma**size * skipped, skipped, episodes[..., 0], episodes[..., size - 1]
    )


def _hinges(
    q: Tensor, chunks: _Chunks, gamma: float, size: int, stride: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The lower mean plus the upper, summed over critics, and half its first and second derivatives in q.

    Pairs (i, i + d) are laid out as [..., d, i], a block of distances at a time.
    """
    length = q.shape[-1]
    block = partners_at_once(q, length - 1)
    target, later_q, earned = (pad(x, (0, block)) for x in (chunks.target, q, chunks.earned))
    closes_in = pad(chunks.closes_in, (0, block), value=-1)
    lower_start, upper_start = chunks.earned - q, chunks.skipped - chunks.next_values
    # Squared gaps, slopes and curvatures, for the lower side and the upper.
    # Under torch.vmap they must be batched if any input is.
    like = q + chunks.target + chunks.closes_in
    sums, counts = like.new_zeros(2, 3, *q.shape), like.new_zeros(2, dtype=torch.long)
    carried = torch.zeros_like(chunks.earned).unsqueeze(-2)
    for nearest in range(1, length, block):
        width = length - nearest
        depth = min(block, width)
        target_j, q_j, earned_j, episode_j = (
            x[..., nearest : length + depth - 1].unfold(-1, width, 1)
            for x in (target, later_q, earned, closes_in)
        )
        discounts = _powers(gamma, (nearest - 1) * stride, stride, depth, q).unsqueeze(-1)
        running = torch.cat([carried[..., :width], discounts * earned_j], -2).cumsum(-2)
        between, carried = running[..., :-1, :], running[..., -1:, :]

        valid = chunks.opens_in[..., None, :width] == episode_j
        gaps = lower_start[..., None, :width].add(between.addcmul(discounts, target_j), alpha=gamma**stride)
        gaps = gaps.where(valid, 0).relu()
        for total, terms in zip(sums[0], (gaps.square(), -gaps, gaps.sign()), strict=True):
            total[..., :width] += terms.sum(-2)
        counts[0] += valid.sum()

        valid = chunks.closes_in[..., None, :width] == episode_j
        onward = gamma ** (stride - size)
        gaps = upper_start[..., None, :width].add(between.addcmul(discounts, q_j), alpha=onward)
        gaps, slopes = _by_later_step(gaps.where(valid, 0).relu()), onward * discounts
        for total, terms in zip(
            sums[1], (gaps.square(), gaps * slopes, gaps.sign() * slopes.square()), strict=True
        ):
            total[..., nearest:] += terms.sum(-2)
        counts[1] += valid.sum()
    squares, slope, curvature = sums[0] / counts[0].clamp(min=1) + sums[1] / counts[1].clamp(min=1)
    return squares.sum(), slope, curvature


def _by_later_step(pairs: Tensor) -> Tensor:
    """Row d of [..., D, W] moved d places to the right. What wraps round lay past the row's end, and is 0."""
    depth, width = pairs.shape[-2:]
    return pad(pairs, (0, 1)).flatten(-2)[..., : depth * width].view(pairs.shape)
