from itertools import accumulate

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference.offline import (
    Indices,
    awr_loss,
    cql_penalty,
    expectile,
    expectile_loss,
    iql_q_loss,
    iql_value_loss,
    td3_bc_loss,
)
from rlspec.spec.faults.common import broadcast, detached, mapped, mirrored, negated, twin_faults
from rlspec.spec.faults.one_step import bootstrap_faults
from rlspec.spec.record import Fault, Function, Kind, altered


def _quantiles(samples: Matrix, weights: Matrix, tau: Number) -> Vector:
    def quantile(xs: Vector, ws: Vector) -> Number:
        ordered, share = sorted(zip(xs, ws, strict=True)), tau * nx.total(ws)
        reached = zip(ordered, accumulate(weight for _, weight in ordered), strict=True)
        return next((x for (x, _), mass in reached if mass >= share), ordered[-1][0])

    return list(map(quantile, samples, weights))


def _reweighted_once(samples: Matrix, weights: Matrix, tau: Number) -> Vector:
    def step(xs: Vector, ws: Vector) -> Number:
        mean = nx.dot(xs, ws) / nx.total(ws)
        tilted = [w * nx.if_less(x, mean, 1 - tau, tau) for x, w in zip(xs, ws, strict=True)]
        return nx.dot(tilted, xs) / nx.total(tilted)

    return list(map(step, samples, weights))


def _pinball(values: Vector, targets: Vector, tau: Number) -> Number:
    gaps = (target - value for value, target in zip(values, targets, strict=True))
    return nx.mean(nx.if_less(u, 0, (tau - 1) * u, tau * u) for u in gaps)


def _squared_weight(values: Vector, targets: Vector, tau: Number) -> Number:
    gaps = (target - value for value, target in zip(values, targets, strict=True))
    return nx.mean(nx.squared_hinge(tau * u) + nx.squared_hinge((tau - 1) * u) for u in gaps)


def _weighted(name: str, description: str, kind: Kind, weigh: Function) -> Fault:
    """`weigh` takes the exponents and the log of the cap."""

    def compute(log_probs: Vector, advantages: Vector, temperature: Number, max_weight: Number) -> Number:
        weights = weigh([x / temperature for x in advantages], nx.log(max_weight))
        return -nx.dot(weights, log_probs) / len(log_probs)

    return Fault(name, description, kind, compute)


def _capped(exponents: Vector, cap: Number) -> Vector:
    return [nx.exp(nx.minimum(x, cap)) for x in exponents]


def _pushed_down(name: str, description: str, summary: Function) -> Fault:
    def compute(q: Matrix, actions: Indices) -> Number:
        return nx.mean(summary(row) - row[a] for row, a in zip(q, actions, strict=True))

    return Fault(name, description, Kind.FORMULA, compute)


def _over_the_batch(q: Matrix, actions: Indices) -> Number:
    logged = nx.mean(row[a] for row, a in zip(q, actions, strict=True))
    return nx.mean(map(nx.logsumexp, zip(*q, strict=True))) - logged


def _logged_q_detached(q: Matrix, actions: Indices) -> Number:
    return nx.mean(nx.logsumexp(row) - nx.stop_gradient(row[a]) for row, a in zip(q, actions, strict=True))


def _td3_bc(name: str, description: str, kind: Kind, gain: Function) -> Fault:
    """`gain` turns q into the term that alpha multiplies."""

    def compute(q: Vector, actions: Matrix, logged_actions: Matrix, alpha: Number) -> Number:
        cloning = td3_bc_loss([1] * len(q), actions, logged_actions, 0)
        return cloning - alpha * gain(q)

    return Fault(name, description, kind, compute)


def _scaled_mean(q: Vector) -> Number:
    return nx.total(q) / nx.total(abs(nx.stop_gradient(x)) for x in q)


EXPECTILE = (
    mirrored(expectile, "tau"),
    Fault(
        "weights-ignored", "the weights are ignored", Kind.REDUCTION, mapped(expectile, weights=lambda _: 1)
    ),
    Fault("quantile", "it is the quantile, not the expectile", Kind.FORMULA, _quantiles),
    Fault("one-iteration", "it stops after one reweighting of the mean", Kind.STOPPING, _reweighted_once),
    Fault(
        "weights-left-unsorted",
        "the samples are sorted and their weights are not",
        Kind.OPERAND,
        altered(expectile, samples=lambda samples: list(map(sorted, samples))),
    ),
)

EXPECTILE_LOSS = (
    mirrored(expectile_loss, "tau"),
    Fault("pinball", "the error is not squared, which makes it the quantile loss", Kind.FORMULA, _pinball),
    Fault("weight-squared", "the weight is squared with the error", Kind.FORMULA, _squared_weight),
    broadcast(expectile_loss, "values"),
    detached(expectile_loss, "values"),
)

IQL_VALUE_LOSS = (
    mirrored(iql_value_loss, "tau"),
    *twin_faults(iql_value_loss, "q1", "q2", mean="mean-of-critics"),
    broadcast(iql_value_loss, "values"),
    detached(iql_value_loss, "values"),
)

IQL_Q_LOSS = (*bootstrap_faults(iql_q_loss), broadcast(iql_q_loss, "q"), detached(iql_q_loss, "q"))

AWR_LOSS = (
    negated(awr_loss),
    _weighted(
        "exponent-capped",
        "max_weight caps the exponent, not the weight",
        Kind.FORMULA,
        lambda exponents, cap: _capped(exponents, nx.exp(cap)),
    ),
    _weighted(
        "uncapped",
        "the weights have no cap",
        Kind.FORMULA,
        lambda exponents, cap: list(map(nx.exp, exponents)),
    ),
    Fault(
        "temperature-ignored",
        "the temperature is ignored",
        Kind.FORMULA,
        altered(awr_loss, temperature=lambda: nx.constant(1)),
    ),
    _weighted(
        "broadcast-pairs",
        "a column broadcasts, so every row gets the mean weight",
        Kind.SHAPE,
        lambda exponents, cap: [nx.mean(_capped(exponents, cap))] * len(exponents),
    ),
    detached(awr_loss, "log_probs"),
)

CQL_PENALTY = (
    Fault(
        "sign-flipped", "it raises the soft maximum", Kind.FORMULA, lambda **inputs: -cql_penalty(**inputs)
    ),
    _pushed_down("hard-maximum", "it uses the maximum, not logsumexp", lambda row: nx.maximum(*row)),
    _pushed_down("mean-of-q", "it uses the mean, not logsumexp", nx.mean),
    _pushed_down(
        "log-mean-exp", "it averages inside the logarithm", lambda row: nx.logsumexp(row) - nx.log(len(row))
    ),
    Fault("over-the-batch", "logsumexp runs over the batch", Kind.SHAPE, _over_the_batch),
    Fault("logged-q-detached", "the logged action's Q is detached", Kind.GRADIENT, _logged_q_detached),
)

TD3_BC_LOSS = (
    _td3_bc(
        "scale-not-detached",
        "gradient flows through mean |q|",
        Kind.GRADIENT,
        lambda q: nx.total(q) / nx.total(map(abs, q)),
    ),
    _td3_bc("not-normalised", "alpha is not divided by mean |q|", Kind.FORMULA, nx.mean),
    _td3_bc("q-minimised", "it lowers q", Kind.FORMULA, lambda q: -_scaled_mean(q)),
    _td3_bc(
        "size-of-the-mean",
        "it divides by |mean q|, not mean |q|",
        Kind.REDUCTION,
        lambda q: nx.total(q) / (abs(nx.stop_gradient(nx.total(q))) or 1),
    ),
    Fault(
        "cloning-summed",
        "cloning is summed over action dimensions, which divides alpha by their number",
        Kind.REDUCTION,
        lambda actions, alpha, **inputs: (
            len(actions[0]) * td3_bc_loss(actions=actions, alpha=alpha / len(actions[0]), **inputs)
        ),
    ),
    detached(td3_bc_loss, "actions"),
)
