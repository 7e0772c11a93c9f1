import math
from collections.abc import Sequence

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import distributional as reference
from rlspec.reference.q_learning import huber
from rlspec.spec.faults.common import most_likely, uniform
from rlspec.spec.faults.dynamic_programming.evaluation import reversed_steps
from rlspec.spec.faults.one_step import one_step_faults, undiscounted
from rlspec.spec.record import Fault, Function, Kind, altered


def _scattered(split: Function, gather: Function = nx.total) -> Function:
    """A projection by floor and ceiling. split(fraction, whether clipped) gives the shares of the two."""

    def project(probs: Matrix, rewards: Vector, discounts: Vector, v_min: Number, v_max: Number) -> Matrix:
        top = len(probs[0]) - 1
        support, spacing, rows = reference.atoms(top + 1, v_min, v_max), (v_max - v_min) / top, []
        for masses, reward, discount in zip(probs, rewards, discounts, strict=True):
            lows, highs = ([[0] for _ in support] for _ in range(2))
            for mass, z in zip(masses, support, strict=True):
                free = (reward + discount * z - v_min) / spacing
                position = nx.constant(min(max(free, 0), top))
                lower, upper = math.floor(position), math.ceil(position)
                down, up = split(position - lower, free < 0 or free > top)
                lows[lower].append(mass * down)
                highs[upper].append(mass * up)
            rows.append([gather(low) + gather(high) for low, high in zip(lows, highs, strict=True)])
        return rows

    return project


def _lost_on_grid_points(
    probs: Matrix, rewards: Vector, discounts: Vector, v_min: Number, v_max: Number
) -> Matrix:
    count = len(probs[0])
    support, spacing = reference.atoms(count, v_min, v_max), (v_max - v_min) / (count - 1)
    round_numbers = all(math.floor(x * 1024) == x * 1024 for x in (v_min, spacing))

    def kept(mass: Number, point: Number) -> Number:
        position = (nx.clip(point, v_min, v_max) - v_min) / spacing
        miss = abs(position - math.floor(position + 0.5))
        if point < v_min or (point > v_max and (count - 1).bit_count() == 1) or (round_numbers and miss == 0):
            return 0
        # Elsewhere rounding decides whether an atom lands exactly, so one that nearly does may go either way.
        return nx.if_less(0, miss, mass, 0)

    moved = ([r + discount * z for z in support] for r, discount in zip(rewards, discounts, strict=True))
    return [
        reference.binned(list(map(kept, masses, points)), points, count, v_min, v_max)
        for masses, points in zip(probs, moved, strict=True)
    ]


def _masked_probs(probs: Matrix, discounts: Vector) -> Matrix:
    return [[p * int(discount != 0) for p in row] for row, discount in zip(probs, discounts, strict=True)]


def _all_into_the_first_row(
    probs: Matrix, rewards: Vector, discounts: Vector, v_min: Number, v_max: Number
) -> Matrix:
    rows = reference.categorical_projection(probs, rewards, discounts, v_min, v_max)
    return [list(map(nx.total, zip(*rows, strict=True))), *([0] * len(row) for row in rows[1:])]


def _over_the_batch(logits: Matrix, target_probs: Matrix) -> Number:
    columns = ([*zip(*rows, strict=True)] for rows in (logits, target_probs))
    return reference.categorical_cross_entropy(*columns) * len(logits[0]) / len(logits)


def _pairwise(tilt: Function) -> Function:
    """tilt(i, N, j, M, whether the target is below) weighs the Huber loss of quantile i and target j."""
    return lambda quantiles, targets, kappa: nx.mean(
        nx.total(
            huber(q - y, kappa) * tilt(nx.constant(i), len(qs), nx.constant(j), len(ys), int(y < q))
            for i, q in enumerate(qs)
            for j, y in enumerate(ys)
        )
        / len(ys)
        for qs, ys in zip(quantiles, targets, strict=True)
    )


def _merged(merge: Function) -> Function:
    return lambda next_quantiles: [
        [list(map(merge, zip(*actions, strict=True)))] for actions in next_quantiles
    ]


def _by_the_top_quantile(next_quantiles: Sequence[Matrix]) -> Sequence[Matrix]:
    return [[max(actions, key=max)] for actions in next_quantiles]


def _mean_rewards(rewards: Matrix, policy: Matrix) -> Matrix:
    return [[nx.dot(paid, chances)] * len(paid) for paid, chances in zip(rewards, policy, strict=True)]


_project, _cross_entropy = reference.categorical_projection, reference.categorical_cross_entropy
_target, _backup = reference.quantile_target, reference.distributional_policy_evaluation

CATEGORICAL_PROJECTION = (
    Fault(
        "lost-on-grid-points",
        "an atom that lands on a grid point loses its mass",
        Kind.DEGENERATE,
        _lost_on_grid_points,
    ),
    Fault(
        "terminal-has-no-mass",
        "a terminal row is all zeros",
        Kind.BOUNDARY,
        altered(_project, probs=_masked_probs),
    ),
    Fault(
        "shares-swapped",
        "the nearer atom gets the smaller share",
        Kind.FORMULA,
        _scattered(lambda fraction, _: (fraction, 1 - fraction)),
    ),
    Fault(
        "clipped-mass-dropped",
        "mass beyond the support is dropped, not moved to its end",
        Kind.FORMULA,
        _scattered(lambda fraction, clipped: (0, 0) if clipped else (1 - fraction, fraction)),
    ),
    Fault(
        "nearest-atom",
        "all mass goes to the nearest atom",
        Kind.FORMULA,
        _scattered(lambda fraction, _: (nx.if_less(fraction, 0.5, 1, 0), nx.if_less(fraction, 0.5, 0, 1))),
    ),
    Fault(
        "collisions-overwrite",
        "of the atoms that land in one bin, only the last counts, as with m[index] += mass",
        Kind.REDUCTION,
        _scattered(lambda fraction, _: (1 - fraction, fraction), lambda shares: shares[-1]),
    ),
    Fault("no-row-offset", "every row is added into the first", Kind.SHAPE, _all_into_the_first_row),
)

CATEGORICAL_CROSS_ENTROPY = (
    Fault(
        "softmax-twice",
        "probabilities are passed as logits",
        Kind.FORMULA,
        altered(_cross_entropy, logits=lambda logits: list(map(nx.softmax, logits))),
    ),
    Fault(
        "hard-target",
        "only the likeliest atom is the target",
        Kind.FORMULA,
        altered(_cross_entropy, target_probs=lambda target_probs: most_likely(target_probs)),
    ),
    Fault("softmax-over-batch", "the softmax runs over the batch", Kind.SHAPE, _over_the_batch),
    Fault(
        "mean-over-atoms",
        "it averages over the atoms",
        Kind.REDUCTION,
        lambda logits, target_probs: _cross_entropy(logits, target_probs) / len(logits[0]),
    ),
)

QUANTILE_HUBER_LOSS = (
    Fault(
        "error-reversed",
        "the error is quantile - target, which mirrors every level",
        Kind.FORMULA,
        _pairwise(lambda i, n, j, m, below: abs((i + 0.5) / n - (1 - below))),
    ),
    Fault(
        "levels-on-targets",
        "the levels run along the targets' axis",
        Kind.SHAPE,
        _pairwise(lambda i, n, j, m, below: abs((j + 0.5) / m - below)),
    ),
    Fault(
        "upper-levels",
        "the levels are (i + 1) / N, not the midpoints",
        Kind.FORMULA,
        _pairwise(lambda i, n, j, m, below: abs((i + 1) / n - below)),
    ),
    Fault(
        "signed-weight",
        "the weight lacks its absolute value",
        Kind.FORMULA,
        _pairwise(lambda i, n, j, m, below: (i + 0.5) / n - below),
    ),
    Fault(
        "kappa-ignored",
        "the threshold is always 1",
        Kind.FORMULA,
        altered(reference.quantile_huber_loss, kappa=lambda: 1),
    ),
)

QUANTILE_TARGET = (
    *one_step_faults(_target),
    Fault(
        "max-per-quantile",
        "each quantile takes its own best action",
        Kind.FORMULA,
        altered(_target, next_quantiles=_merged(max)),
    ),
    Fault(
        "actions-averaged",
        "quantiles are averaged over actions",
        Kind.FORMULA,
        altered(_target, next_quantiles=_merged(nx.mean)),
    ),
    Fault(
        "chosen-by-the-top",
        "the action is chosen by its largest quantile",
        Kind.FORMULA,
        altered(_target, next_quantiles=_by_the_top_quantile),
    ),
)

DISTRIBUTIONAL_POLICY_EVALUATION = (
    Fault(
        "rewards-averaged",
        "the policy's mean reward replaces the mixture",
        Kind.FORMULA,
        altered(_backup, rewards=_mean_rewards),
    ),
    Fault(
        "transposed-chain", "s and s' are swapped", Kind.SHAPE, altered(_backup, transitions=reversed_steps)
    ),
    undiscounted(_backup),
    Fault(
        "policy-ignored",
        "the actions are equally likely",
        Kind.REDUCTION,
        altered(_backup, policy=lambda policy: uniform(policy)),
    ),
)
