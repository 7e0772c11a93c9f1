import math
from collections.abc import Callable, Sequence
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference.returns import one_step_targets
from rlspec.reference.tightening import (
    Bounds,
    Gaps,
    best_of_n,
    loss_of,
    lql_chunked_loss,
    lql_gaps,
    lql_loss,
    mean_square,
    mean_violation,
    pairs,
    step_gaps,
    tightened,
    tightening_bounds,
    tightening_loss,
    violation,
)
from rlspec.spec.faults.episodes import boundary_faults, confused_ends, time_out_ignored
from rlspec.spec.record import Fault, Function, Kind, altered, call_with


def _with_hinges(hinges: Callable[[Gaps, Number, Matrix], Number]) -> Function:
    """The right TD loss, plus hinges(gaps, hinge_weight, q)."""

    def compute(hinge_weight: Number, **inputs: Any) -> Number:
        gaps = step_gaps(**inputs)
        return mean_square(gaps.td) + hinges(gaps, hinge_weight, inputs["q"])

    return compute


def _tracked(side: list[Bounds]) -> Vector:
    """Every gap, carrying its gradient."""
    return [
        gap + (q - nx.stop_gradient(q)) * (slopes[k] if slopes else -1)
        for q, gaps, slopes in side
        for k, gap in enumerate(gaps)
    ]


def _over_violated_pairs(side: list[Bounds]) -> Number:
    return nx.total(map(violation, side)) / max(1, sum(gap > 0 for bounds in side for gap in bounds.gaps))


def _upper_reversed(gaps: Gaps, weight: Number, q: Matrix) -> Number:
    upper = nx.total(nx.squared_hinge(-gap) for gap in _tracked(gaps.upper)) / max(1, pairs(gaps.upper))
    return weight * (mean_violation(gaps.lower) + upper)


def _each_side(penalty: Callable[[list[Bounds]], Number]) -> Function:
    return _with_hinges(lambda gaps, weight, q: weight * (penalty(gaps.lower) + penalty(gaps.upper)))


def _over_all_pairs(gaps: Gaps, weight: Number, q: Matrix) -> Number:
    count = len(q) * len(q[0]) * (len(q[0]) - 1) // 2
    return weight * nx.total(map(violation, gaps.lower + gaps.upper)) / max(1, count)


def _mean_of_rows(gamma: Number, hinge_weight: Number, **arrays: Matrix) -> Number:
    rows = ({name: [array[b]] for name, array in arrays.items()} for b in range(len(arrays["q"])))
    return nx.mean(lql_loss(gamma=gamma, hinge_weight=hinge_weight, **row) for row in rows)


LQL_LOSS = (
    *boundary_faults(lql_loss),
    time_out_ignored(lql_loss, "pairs-cross-time-out", "pairs reach across a time-out"),
    Fault(
        "mean-of-row-means",
        "each row's hinges are averaged over that row's own pairs",
        Kind.REDUCTION,
        _mean_of_rows,
    ),
    Fault(
        "invalid-pairs-counted",
        "invalid pairs count in the denominator",
        Kind.REDUCTION,
        _with_hinges(_over_all_pairs),
    ),
    Fault(
        "violated-pairs-only",
        "only violated pairs count in the denominator",
        Kind.REDUCTION,
        _each_side(_over_violated_pairs),
    ),
    Fault(
        "hinge-not-squared",
        "the hinges are not squared",
        Kind.FORMULA,
        _each_side(lambda side: nx.total(map(nx.hinge, _tracked(side))) / max(1, pairs(side))),
    ),
    Fault(
        "no-upper-hinge",
        "the upper hinge is missing",
        Kind.FORMULA,
        _with_hinges(lambda gaps, weight, q: weight * mean_violation(gaps.lower)),
    ),
    Fault(
        "upper-hinge-reversed",
        "the upper hinge has the wrong sign",
        Kind.FORMULA,
        _with_hinges(_upper_reversed),
    ),
    Fault(
        "upper-hinge-unweighted",
        "hinge_weight multiplies only the lower hinge",
        Kind.REDUCTION,
        _with_hinges(
            lambda gaps, weight, q: weight * mean_violation(gaps.lower) + mean_violation(gaps.upper)
        ),
    ),
    Fault(
        "upper-hinge-detached",
        "the upper hinge carries no gradient",
        Kind.GRADIENT,
        _with_hinges(
            lambda gaps, w, q: w * (mean_violation(gaps.lower) + nx.stop_gradient(mean_violation(gaps.upper)))
        ),
    ),
)

TIGHTENING_BOUNDS = (
    *boundary_faults(tightening_bounds),
    time_out_ignored(tightening_bounds, "bounds-cross-time-out", "bounds reach across a time-out"),
    Fault(
        "one-step-short",
        "it looks only n - 1 steps away",
        Kind.OPERAND,
        altered(tightening_bounds, n=lambda n: n - 1),
    ),
    Fault(
        "upper-from-next-values",
        "the upper bound starts from next_values, not from the logged action's value",
        Kind.OPERAND,
        altered(tightening_bounds, q_target=lambda next_values: next_values),
    ),
)


def _one_denominator(hinge_weight: Number, **inputs: Any) -> Number:
    td, lower, upper = lql_gaps(**inputs)
    return mean_square(td) + hinge_weight * nx.total(map(violation, lower + upper)) / max(1, pairs(lower))


def _invalid_chunks_counted(hinge_weight: Number, **inputs: Any) -> Number:
    gaps = lql_gaps(**inputs)
    return loss_of(gaps._replace(td=gaps.td + [0] * (len(gaps.lower) - len(gaps.td))), hinge_weight)


def _blanking(kept: Callable[[int, int], bool], **blanks: Number) -> Function:
    """The right loss, once step k of each stride is blanked in some arrays unless kept(k, chunk_size)."""

    def compute(chunk_size: int, **inputs: Any) -> Number:
        for name, blank in blanks.items():
            inputs[name] = [
                [[x if kept(k, chunk_size) else blank for k, x in enumerate(steps)] for steps in row]
                for row in inputs[name]
            ]
        return lql_chunked_loss(chunk_size=chunk_size, **inputs)

    return compute


LQL_CHUNKED_LOSS = (
    *confused_ends(lql_chunked_loss),
    Fault(
        "ends-inside-chunks-ignored",
        "an episode's end inside a chunk is ignored",
        Kind.BOUNDARY,
        _blanking(lambda k, size: k >= size - 1, terminated=False, truncated=False),
    ),
    Fault(
        "skipped-ends-ignored",
        "an episode's end between evaluated chunks is ignored",
        Kind.BOUNDARY,
        _blanking(lambda k, size: k < size, terminated=False, truncated=False),
    ),
    Fault(
        "skipped-rewards-lost",
        "the rewards between evaluated chunks are left out",
        Kind.OPERAND,
        _blanking(lambda k, size: k < size, rewards=0),
    ),
    Fault(
        "one-denominator",
        "the upper hinge is divided by the count of lower pairs",
        Kind.REDUCTION,
        _one_denominator,
    ),
    Fault(
        "invalid-chunks-counted",
        "invalid chunks count in the TD mean",
        Kind.REDUCTION,
        _invalid_chunks_counted,
    ),
    Fault(
        "critics-averaged-first",
        "the loss is that of the critics' mean",
        Kind.REDUCTION,
        altered(lql_chunked_loss, q=lambda q: [[list(map(nx.mean, zip(*row, strict=True)))] for row in q]),
    ),
)


def _with_bounds(change: Callable[[Matrix, Matrix], tuple[Matrix, Matrix]]) -> Function:
    def compute(q: Matrix, hinge_weight: Number, **inputs: Any) -> Number:
        return tightened(
            q, call_with(one_step_targets, inputs), *change(*tightening_bounds(**inputs)), hinge_weight
        )

    return compute


TIGHTENING_LOSS = (
    *boundary_faults(tightening_loss),
    time_out_ignored(tightening_loss, "bounds-cross-time-out", "bounds reach across a time-out"),
    Fault(
        "upper-from-online",
        "the upper bound starts from the online network, not from the target",
        Kind.OPERAND,
        altered(tightening_loss, q_target=lambda q: nx.each(nx.stop_gradient, q)),
    ),
    Fault(
        "no-upper-hinge",
        "the upper hinge is missing",
        Kind.FORMULA,
        _with_bounds(lambda lower, upper: (lower, nx.each(lambda _: math.inf, upper))),
    ),
    Fault(
        "missing-bounds-are-zero",
        "a step with no bound on one side is held to 0 there",
        Kind.REDUCTION,
        _with_bounds(lambda *sides: nx.each(lambda x: 0 if isinstance(x, float) else x, sides)),
    ),
)


def _each_critic_chooses(q: Sequence[Matrix], q_target: Sequence[Matrix]) -> Vector:
    return [nx.mean(map(nx.at_argmax, online, target)) for online, target in zip(q, q_target, strict=True)]


def _chosen_by_least(q: Sequence[Matrix], q_target: Sequence[Matrix]) -> Any:
    return best_of_n([[list(map(min, zip(*row, strict=True)))] for row in q], q_target)


BEST_OF_N = (
    Fault(
        "target-chooses",
        "the target critics choose the action",
        Kind.OPERAND,
        altered(best_of_n, q=lambda q_target: q_target),
    ),
    Fault(
        "online-scores",
        "the online critics score the action",
        Kind.OPERAND,
        altered(best_of_n, q_target=lambda q: q),
    ),
    Fault(
        "each-critic-chooses", "each critic chooses an action of its own", Kind.SHAPE, _each_critic_chooses
    ),
    Fault(
        "first-critic-chooses",
        "the first critic alone chooses",
        Kind.SHAPE,
        altered(best_of_n, q=lambda q: [row[:1] for row in q]),
    ),
    Fault(
        "least-critic-chooses",
        "the choice goes by the least critic, not their mean",
        Kind.REDUCTION,
        _chosen_by_least,
    ),
    Fault(
        "first-row-chooses",
        "every row takes the first row's choice",
        Kind.SHAPE,
        altered(best_of_n, q=lambda q: [q[0]] * len(q)),
    ),
)
