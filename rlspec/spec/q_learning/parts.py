"""Exploration, network heads, priorities and target updates."""

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import q_learning as reference
from rlspec.spec.choices import indistinguishable, surely_less, tied_for_best
from rlspec.spec.domains import Index, Real, Simplex
from rlspec.spec.faults.q_learning import parts as faults
from rlspec.spec.hyperparameters import Interval
from rlspec.spec.laws import q_learning as laws
from rlspec.spec.record import Array, Axis, Convention
from rlspec.spec.registry import operator

__all__ = [
    "dueling_q",
    "epsilon_greedy",
    "noisy_linear",
    "polyak_update",
    "priority_probabilities",
    "priority_weights",
]


def explores_evenly(result: Matrix, q: Matrix, epsilon: Number) -> str | None:
    """Tied best actions may share 1 - epsilon in any way."""
    for b, (probs, values) in enumerate(zip(result, q, strict=True)):
        floor, greedy = nx.at_scale_of(epsilon / len(values), [1]), tied_for_best(values)
        for a, prob in enumerate(probs):
            if surely_less(prob, floor) or (a not in greedy and surely_less(floor, prob)):
                return f"in row {b}, action {a} is not explored with probability epsilon / {len(values)}"
        if not indistinguishable(nx.total(map(floor.like, probs)), 1):
            return f"row {b} does not sum to 1"
    return None


@operator(
    inputs={"q": Array("B A"), "epsilon": Interval(0, 1, typical=0.3, simplest=0.5)},
    outputs={"probs": "B A"},
    reference=reference.epsilon_greedy,
    predicate=explores_evenly,
    equation="pi(a) = epsilon / A + (1 - epsilon) [a = argmax Q]",
    source="Sutton and Barto 2018, as distrax computes it",
    laws=laws.EPSILON_GREEDY,
    faults=faults.EPSILON_GREEDY,
)
def epsilon_greedy(q: Matrix, epsilon: Number) -> Matrix:
    """The probability of each action. Tied best actions may share 1 - epsilon in any way."""
    return [
        [epsilon / len(row) + (1 - epsilon) * (x == max(row)) / row.count(max(row)) for x in row] for row in q
    ]


@operator(
    inputs={"values": Array("B", gradient=True), "advantages": Array("B A", gradient=True)},
    outputs={"q": "B A"},
    reference=reference.dueling_q,
    equation="Q(s,a) = V(s) + A(s,a) - mean_b A(s,b)",
    source="Wang et al. 2016, as DQN Zoo computes it",
    axes={"A": Axis("action", (7, 19), 70), "B": Axis("row", (7, 130), 1030)},
    conventions=(
        Convention("baseline", {"mean": "the mean advantage", "max": "the largest, the paper's first form"}),
    ),
    laws=laws.DUELING_Q,
    faults=faults.DUELING_Q,
    provable=True,
)
def dueling_q(values: Vector, advantages: Matrix, baseline: str = "mean") -> Matrix:
    """The dueling head. Rainbow applies it to each atom's logits, before the softmax."""
    return [
        [value + (x - (nx.mean(row) if baseline == "mean" else max(row))) for x in row]
        for value, row in zip(values, advantages, strict=True)
    ]


@operator(
    inputs={
        "features": Array("B D", gradient=True),
        **dict.fromkeys(("weight_mean", "weight_scale"), Array("N D", gradient=True)),
        **dict.fromkeys(("bias_mean", "bias_scale"), Array("N", gradient=True)),
        "input_noise": Array("D"),
        "output_noise": Array("N"),
    },
    outputs={"activations": "B N"},
    reference=reference.noisy_linear,
    equation="y = (mu_w + sigma_w f(e_out) f(e_in)^T) x + mu_b + sigma_b f(e_out),  f(e) = sign(e) sqrt|e|",
    source="Fortunato et al. 2018, as DQN Zoo computes it",
    axes={
        "B": Axis("row", (3, 17), 1030),
        "D": Axis("dimension", (4, 33), 130),
        "N": Axis("unit", (3, 17), 130),
    },
    laws=laws.NOISY_LINEAR,
    faults=faults.NOISY_LINEAR,
    detaches=False,
)
def noisy_linear(
    features: Matrix,
    weight_mean: Matrix,
    weight_scale: Matrix,
    bias_mean: Vector,
    bias_scale: Vector,
    input_noise: Vector,
    output_noise: Vector,
) -> Matrix:
    """A linear layer with factorised noise, given its standard normal draws."""
    f_in, f_out = (
        [(1 if e >= 0 else -1) * nx.sqrt(abs(e)) for e in es] for es in (input_noise, output_noise)
    )
    noise = [[a * b for b in f_in] for a in f_out]
    weight = nx.each(lambda mean, scale, e: mean + scale * e, weight_mean, weight_scale, noise)
    bias = nx.each(lambda mean, scale, e: mean + scale * e, bias_mean, bias_scale, f_out)
    return [[nx.dot(w, x) + b for w, b in zip(weight, bias, strict=True)] for x in features]


@operator(
    inputs={"priorities": Array("N", Real(low=2.0**-30)), "alpha": Interval(0, 1, typical=0.6, simplest=0.5)},
    outputs={"probabilities": "N"},
    reference=reference.priority_probabilities,
    equation="P(i) = p_i^alpha / sum_k p_k^alpha",
    source="Schaul et al. 2016, as Tianshou 2.1.0 computes it",
    laws=laws.PRIORITY_PROBABILITIES,
    faults=faults.PRIORITY_PROBABILITIES,
)
def priority_probabilities(priorities: Vector, alpha: Number) -> Vector:
    """How likely proportional prioritised replay is to draw each item. Priorities include their offset."""
    powers = [nx.power(priority, alpha) for priority in priorities]
    mass = nx.total(powers)
    return [power / mass for power in powers]


@operator(
    inputs={
        "probabilities": Array("N", Simplex(positive=True)),
        "indices": Array("K", Index("N")),
        "beta": Interval(0, 1, typical=0.4),
    },
    outputs={"weights": "K"},
    reference=reference.priority_weights,
    equation="w_i = (N P(i))^-beta / max_k (N P(k))^-beta",
    source="Schaul et al. 2016, as Tianshou 2.1.0 and DQN Zoo compute it",
    axes={"K": Axis("draw", (7, 130), 1030)},
    conventions=(
        Convention(
            "normaliser",
            {
                "buffer": "the largest weight of any item",
                "batch": "the largest one drawn, as in Tianshou, DQN Zoo and CleanRL",
            },
        ),
    ),
    laws=laws.PRIORITY_WEIGHTS,
    faults=faults.PRIORITY_WEIGHTS,
)
def priority_weights(
    probabilities: Vector, indices: Vector, beta: Number, normaliser: str = "buffer"
) -> Vector:
    """The importance weights of the items drawn from a buffer with these probabilities."""
    weights = [nx.power(len(probabilities) * probability, -beta) for probability in probabilities]
    drawn = [weights[index] for index in indices]
    largest = max(weights if normaliser == "buffer" else drawn)
    return [weight / largest for weight in drawn]


@operator(
    inputs={
        "target_params": Array("B"),
        "online_params": Array("B"),
        "tau": Interval(0, 1, typical=0.05, simplest=0.25),
    },
    outputs={"updated_params": "B"},
    reference=reference.polyak_update,
    equation="target <- tau online + (1 - tau) target",
    source="Lillicrap et al. 2016, as SB3 2.9.2 and TD3's authors compute it",
    laws=laws.POLYAK_UPDATE,
    faults=faults.POLYAK_UPDATE,
    provable=True,
)
def polyak_update(target_params: Vector, online_params: Vector, tau: Number) -> Vector:
    """The soft update of a target network's parameters. Code that keeps a share rho has tau = 1 - rho."""
    return [tau * new + (1 - tau) * old for old, new in zip(target_params, online_params, strict=True)]
