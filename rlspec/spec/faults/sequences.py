from collections.abc import Callable
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number
from rlspec.arithmetic.dual import Dual
from rlspec.reference.returns import gae, normalize_advantages
from rlspec.reference.sequences import (
    aggregate_loss,
    counted,
    flat,
    group_advantages,
    kl_estimate,
    masked_gae,
    masked_mean,
    masked_whiten,
    scattered,
)
from rlspec.spec.faults.common import mask_ignored, zeroed
from rlspec.spec.faults.returns.normalisation import scaling_faults
from rlspec.spec.record import Fault, Function, Kind, altered


def _all_true(mask: Flags) -> Any:
    return nx.each(lambda _: True, mask)


def _nan_if_poisoned(values: Matrix, mask: Flags) -> Number:
    """What the masked entries add to a sum when they are multiplied by 0."""
    return nx.total(
        nx.stop_gradient(x) * 0
        for row in zip(values, mask, strict=True)
        for x, kept in zip(*row, strict=True)
        if not kept
    )


def _multiplied(compute: Function) -> Fault:
    description = "it masks by multiplying, so a masked NaN or infinity spoils the result"
    return Fault("masks-by-multiplying", description, Kind.REDUCTION, compute)


MASKED_MEAN = (
    mask_ignored(masked_mean),
    _multiplied(lambda values, mask: masked_mean(values, mask) + _nan_if_poisoned(values, mask)),
    Fault(
        "masked-entries-counted",
        "masked entries count in the divisor",
        Kind.REDUCTION,
        altered(masked_mean, values=zeroed, mask=_all_true),
    ),
    Fault(
        "mean-of-row-means",
        "each row is averaged first",
        Kind.REDUCTION,
        lambda values, mask: aggregate_loss(values, mask),
    ),
    Fault(
        "divided-by-rows",
        "the sum is divided by the number of rows",
        Kind.REDUCTION,
        lambda values, mask: aggregate_loss(values, mask, "sequence_sum", "counted"),
    ),
)


def _whitened_by(entries: Callable[[Matrix, Flags], list[Number]], masked: bool = True) -> Function:
    """Whitening by the statistics of entries(values, mask)."""

    def compute(values: Matrix, mask: Flags, eps: Number) -> Any:
        sample = entries(values, mask)
        mean = nx.mean(sample)
        scale = nx.sqrt(nx.total((x - mean) ** 2 for x in sample) / (len(sample) - 1) + eps)
        whitened = nx.each(lambda x: (x - mean) / scale, values)
        return zeroed(whitened, mask) if masked else whitened

    return compute


def _rows_apart(values: Matrix, mask: Flags, eps: Number) -> Matrix:
    rows = (normalize_advantages(row, eps, len(row) > 1, "variance") for row in counted(values, mask) if row)
    return scattered(flat(rows), mask)


def _whitened_by_multiplying(values: Matrix, mask: Flags, eps: Number) -> Any:
    poison = _nan_if_poisoned(values, mask)
    return nx.each(lambda x: x + poison, masked_whiten(values, mask, eps))


MASKED_WHITEN = (
    _multiplied(_whitened_by_multiplying),
    Fault(
        "masked-results-not-zero",
        "masked positions are whitened too, and are not 0",
        Kind.REDUCTION,
        _whitened_by(lambda values, mask: flat(counted(values, mask)), masked=False),
    ),
    Fault(
        "statistics-ignore-mask",
        "the mean and variance include masked entries",
        Kind.REDUCTION,
        _whitened_by(lambda values, mask: flat(values)),
    ),
    Fault(
        "statistics-count-zeros",
        "masked entries count as zeros in the mean and variance",
        Kind.REDUCTION,
        _whitened_by(lambda values, mask: flat(zeroed(values, mask))),
    ),
    Fault("rows-apart", "each row is whitened on its own", Kind.SHAPE, _rows_apart),
    Fault("no-eps", "eps is left out", Kind.DEGENERATE, altered(masked_whiten, eps=lambda: 0)),
)


def _gae_over_every_token(values_seen: Function, cuts: bool = False) -> Function:
    """Plain GAE along the whole row, masked afterwards. With `cuts`, a masked token ends the episode."""

    def compute(rewards: Matrix, values: Matrix, mask: Flags, gamma: Number, lam: Number) -> Any:
        seen = values_seen(values, mask)
        ends = [[*(cuts and not kept for kept in row[1:]), True] for row in mask]
        following = [[*row[1:], 0] for row in seen]
        return zeroed(gae(zeroed(rewards, mask), seen, following, ends, ends, gamma, lam), mask)

    return compute


def _gae_by_multiplying(rewards: Matrix, values: Matrix, mask: Flags, gamma: Number, lam: Number) -> Matrix:
    rows = [list(row) for row in masked_gae(rewards, values, mask, gamma, lam)]
    for b, row in enumerate(rows):
        poison = 0
        for t in reversed(range(len(row))):
            poison += 0 if mask[b][t] else (rewards[b][t] - values[b][t]) * 0
            row[t] += poison
    return rows


MASKED_GAE = (
    _multiplied(_gae_by_multiplying),
    mask_ignored(masked_gae),
    Fault(
        "holes-take-time",
        "a masked token is a step with value 0, which discounts what follows",
        Kind.REDUCTION,
        _gae_over_every_token(zeroed),
    ),
    Fault(
        "holes-end-the-episode",
        "a masked token ends the episode",
        Kind.BOUNDARY,
        _gae_over_every_token(zeroed, cuts=True),
    ),
    Fault(
        "masked-values-bootstrap",
        "the values of masked tokens enter the bootstrap",
        Kind.REDUCTION,
        _gae_over_every_token(lambda values, mask: values),
    ),
    Fault(
        "value-mask-one-late",
        "the values' mask is one token late, so the value after the last token enters",
        Kind.OPERAND,
        _gae_over_every_token(lambda values, mask: zeroed(values, [[row[0], *row[:-1]] for row in mask])),
    ),
    Fault(
        "trace-without-lam",
        "the trace decays by gamma alone",
        Kind.FORMULA,
        altered(masked_gae, lam=lambda: 1),
    ),
)


def _one_group(rewards: Matrix, eps: Number) -> Matrix:
    return scattered(normalize_advantages(flat(rewards), eps), _all_true(rewards))


def _interleaved(rewards: Matrix, eps: Number) -> Matrix:
    entries, count = flat(rewards), len(rewards)
    groups = group_advantages([entries[start::count] for start in range(count)], eps)
    return scattered(flat(zip(*groups, strict=True)), _all_true(rewards))


GROUP_ADVANTAGES = (
    *scaling_faults(
        lambda rescale: lambda rewards, eps: [rescale(group, eps) for group in rewards], group_advantages
    ),
    Fault("one-group", "the mean and deviation are those of the whole batch", Kind.SHAPE, _one_group),
    Fault("groups-interleaved", "groups are taken by stride from the flat batch", Kind.SHAPE, _interleaved),
)


def _per_token(formula: Callable[[Number], Number]) -> Function:
    """formula(ref_log_probs - log_probs) at the counted tokens."""
    return lambda log_probs, ref_log_probs, mask: nx.each(
        lambda own, ref, kept: formula(ref - own) if kept else 0, log_probs, ref_log_probs, mask
    )


def _masked_after(masking: Callable[[Number], Number]) -> Function:
    def compute(log_probs: Matrix, ref_log_probs: Matrix, mask: Flags) -> Any:
        estimates = kl_estimate(log_probs, ref_log_probs, _all_true(mask))
        return nx.each(lambda x, kept: x if kept else masking(x), estimates, mask)

    return compute


def _zero_with_gradient_times_zero(x: Number) -> Number:
    """What backward makes of where(False, x, 0)."""
    return Dual(x.value.like(0), (x * 0).partials) if isinstance(x, Dual) else 0


KL_ESTIMATE = (
    Fault(
        "masked-after-exp",
        "it masks after the exponential, so a masked NaN or infinity spoils the gradient",
        Kind.GRADIENT,
        _masked_after(_zero_with_gradient_times_zero),
    ),
    mask_ignored(kl_estimate),
    _multiplied(_masked_after(lambda x: x * 0)),
    Fault(
        "ratio-inverted",
        "the ratio is policy over reference",
        Kind.OPERAND,
        _per_token(lambda x: nx.exp(-x) + x - 1),
    ),
    Fault(
        "log-ratio-added",
        "the log-ratio is added, not subtracted",
        Kind.FORMULA,
        _per_token(lambda x: nx.exp(x) + x - 1),
    ),
    Fault("one-not-subtracted", "the 1 is not subtracted", Kind.FORMULA, _per_token(lambda x: nx.exp(x) - x)),
    Fault(
        "ratio-detached",
        "the ratio carries no gradient",
        Kind.GRADIENT,
        _per_token(lambda x: nx.stop_gradient(nx.exp(x)) - x - 1),
    ),
)


def _rows_divided_by(divisor: Callable[[int, Flags], int], over_rows: bool = True) -> Function:
    """Each row's sum over divisor(its length, mask), and then the mean or the sum of the rows."""

    def compute(losses: Matrix, mask: Flags) -> Number:
        terms = [nx.total(row) / divisor(len(row), mask) for row in counted(losses, mask) if row]
        return nx.mean(terms) if over_rows else nx.total(terms)

    return compute


AGGREGATE_LOSS = (
    mask_ignored(aggregate_loss),
    _multiplied(lambda losses, mask: aggregate_loss(losses, mask) + _nan_if_poisoned(losses, mask)),
    Fault(
        "empty-row-is-nan",
        "a row with no counted token divides 0 by 0",
        Kind.DEGENERATE,
        lambda losses, mask: aggregate_loss(losses, mask) + (0 if all(map(any, mask)) else float("nan")),
    ),
    Fault(
        "divided-by-longest",
        "every row is divided by the length of the longest",
        Kind.REDUCTION,
        _rows_divided_by(lambda length, mask: max(map(sum, mask))),
    ),
    Fault(
        "rows-summed",
        "the rows' means are summed",
        Kind.REDUCTION,
        _rows_divided_by(lambda length, mask: length, over_rows=False),
    ),
)
