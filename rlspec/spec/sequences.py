"""Masked token sequences, as in the reinforcement learning of language models.

`mask` is true at the tokens that count. It may have holes, such as a tool's output, as well as padding, and
a row may be masked whole. A masked entry, even NaN, changes nothing, and results and gradients are 0 there.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number
from rlspec.reference import sequences as reference
from rlspec.spec.domains import Mask
from rlspec.spec.faults import sequences as faults
from rlspec.spec.floats import NumpyArray
from rlspec.spec.hyperparameters import GAMMA, LAM, positive
from rlspec.spec.laws import sequences as laws
from rlspec.spec.masking import Padded, garbage_in
from rlspec.spec.record import Array, Axis, Convention, Function
from rlspec.spec.registry import operator
from rlspec.spec.returns.normalisation import BESSEL, EPS_ON, standardised

__all__ = ["aggregate_loss", "group_advantages", "kl_estimate", "masked_gae", "masked_mean", "masked_whiten"]

MASK = Array("B T", Mask(nonempty=False))
TOKENS = Array("B T", Padded())
# For ratios that float32 holds.
LOG_PROBS = Padded(-80, 0)
_TOKEN = Axis("token", (33, 130, 1030), 8200)
_SEQUENCE = Axis("sequence", (17, 130), 1030)
_TOKEN_AXES = {"B": _SEQUENCE, "T": _TOKEN}


def _masked(*names: str, needs: tuple[Function, ...] = ()) -> dict[str, Any]:
    """The fields of a record whose inputs `names` hold garbage where masked."""
    finite, corners = garbage_in(*names)
    return {"constraints": (*needs, finite), "corners": corners}


def _at_least(count: int, mask: NumpyArray) -> dict[str, Any]:
    missing = count - mask.sum()
    return {"mask": mask | (np.cumsum(~mask).reshape(mask.shape) <= missing)}


def one_token_counts(mask: NumpyArray) -> dict[str, Any]:
    """At least one token of the batch counts."""
    return _at_least(1, mask)


def two_tokens_count(mask: NumpyArray) -> dict[str, Any]:
    """At least two tokens of the batch count."""
    return _at_least(2, mask)


def _where(mask: Flags) -> list[tuple[int, int]]:
    return [(b, t) for b, row in enumerate(mask) for t, kept in enumerate(row) if kept]


@operator(
    inputs={"values": replace(TOKENS, gradient=True), "mask": MASK},
    outputs={"mean": ""},
    reference=reference.masked_mean,
    equation="sum of values where mask / count of mask",
    source="the code of verl 0.9.1",
    axes=_TOKEN_AXES,
    laws=laws.MASKED_MEAN,
    faults=faults.MASKED_MEAN,
    **_masked("values", needs=(one_token_counts,)),
)
def masked_mean(values: Matrix, mask: Flags) -> Number:
    """The mean of all counted entries of the batch: those where `mask` is true."""
    return nx.total(values[b][t] for b, t in _where(mask)) / len(_where(mask))


@operator(
    inputs={"values": Array("N T", Padded()), "mask": replace(MASK, layout="N T"), "eps": positive(1e-5)},
    outputs={"whitened": "N T"},
    reference=reference.masked_whiten,
    equation="(values - mean) / sqrt(variance + eps) where mask, else 0",
    source="the code of verl 0.9.1, with masked results set to 0",
    axes={"N": _SEQUENCE, "T": replace(_TOKEN, least=2)},
    conventions=(
        BESSEL,
        Convention("eps_on", {choice: EPS_ON.choices[choice] for choice in ("variance", "std")}),
        Convention(
            "keep_mean",
            {False: "the result has mean 0", True: "the mean is added back, verl's shift_mean=False"},
        ),
    ),
    laws=laws.MASKED_WHITEN,
    faults=faults.MASKED_WHITEN,
    **_masked("values", needs=(two_tokens_count,)),
)
def masked_whiten(
    values: Matrix,
    mask: Flags,
    eps: Number,
    bessel: bool = True,
    eps_on: str = "variance",
    keep_mean: bool = False,
) -> Matrix:
    """The counted entries, standardised by the mean and variance of all counted entries of the batch."""
    entries = [values[b][t] for b, t in _where(mask)]
    shift = nx.mean(entries) if keep_mean else 0
    whitened = dict(zip(_where(mask), standardised(entries, eps, bessel, eps_on), strict=True))
    return [
        [whitened[b, t] + shift if kept else 0 for t, kept in enumerate(row)] for b, row in enumerate(mask)
    ]


@operator(
    inputs={"rewards": TOKENS, "values": TOKENS, "mask": MASK, "gamma": GAMMA, "lam": LAM},
    outputs={"advantages": "B T"},
    derived={"returns": lambda advantages, values, mask: advantages + values if mask else 0},
    reference=reference.masked_gae,
    equation="A[t] = r[t] + gamma V[t'] - V[t] + gamma lam A[t'], where t' is the next counted token",
    source="the code of verl 0.9.1, before its whitening",
    axes=_TOKEN_AXES,
    laws=laws.MASKED_GAE,
    faults=faults.MASKED_GAE,
    **_masked("rewards", "values"),
)
def masked_gae(rewards: Matrix, values: Matrix, mask: Flags, gamma: Number, lam: Number) -> Matrix:
    """GAE over each row's counted tokens. A masked token takes no time, and the last counted terminates."""

    def advantage(b: int, t: int) -> Number:
        later = [k for k in range(t, len(mask[b])) if mask[b][k]]
        following = [*(values[b][k] for k in later[1:]), 0]
        return nx.total(
            (gamma * lam) ** i * (rewards[b][k] + gamma * following[i] - values[b][k])
            for i, k in enumerate(later)
        )

    return [[advantage(b, t) if kept else 0 for t, kept in enumerate(row)] for b, row in enumerate(mask)]


@operator(
    inputs={"rewards": Array("B N"), "eps": positive(1e-4)},
    outputs={"advantages": "B N"},
    reference=reference.group_advantages,
    equation="A[b,i] = (r[b,i] - mean r[b]) / (std r[b] + eps)",
    source="GRPO, as in the code of verl 0.9.1 and TRL 1.21.0",
    axes={"B": Axis("group", (17, 130), 1030), "N": Axis("answer", (8, 17, 130), 1030, least=2)},
    conventions=(
        Convention(
            "scale",
            {
                "std": "it divides by the group's standard deviation",
                "none": "it only subtracts the group's mean, as Dr. GRPO does",
                "leave_one_out": "it only subtracts the mean of the other answers, as RLOO does",
            },
            unused={"none": ("eps",), "leave_one_out": ("eps",)},
        ),
        BESSEL,
    ),
    laws=laws.GROUP_ADVANTAGES,
    faults=faults.GROUP_ADVANTAGES,
)
def group_advantages(rewards: Matrix, eps: Number, scale: str = "std", bessel: bool = True) -> Matrix:
    """Each answer's reward relative to its group. A row holds the answers to one prompt."""
    if scale == "leave_one_out":
        return [
            [x - nx.mean([*group[:i], *group[i + 1 :]]) for i, x in enumerate(group)] for group in rewards
        ]
    if scale == "none":
        return [[x - nx.mean(group) for x in group] for group in rewards]
    return [standardised(group, eps, bessel, "std") for group in rewards]


@operator(
    inputs={
        "log_probs": Array("B T", LOG_PROBS, gradient=True),
        "ref_log_probs": Array("B T", LOG_PROBS),
        "mask": MASK,
    },
    outputs={"estimates": "B T"},
    reference=reference.kl_estimate,
    equation="k3 = r - 1 - log r, with log r = ref_log_probs - log_probs",
    source="Schulman's estimators, as in the code of verl 0.9.1 and TRL 1.21.0",
    axes={"B": _SEQUENCE, "T": Axis("token", (33, 130), 8200)},
    conventions=(
        Convention(
            "estimator",
            {
                "k3": "r - 1 - log r",
                "k1": "-log r",
                "k2": "(log r)^2 / 2",
                "k3_capped": "k3, but at most 10, as in verl",
            },
        ),
    ),
    laws=laws.KL_ESTIMATE,
    faults=faults.KL_ESTIMATE,
    **_masked("log_probs", "ref_log_probs"),
)
def kl_estimate(log_probs: Matrix, ref_log_probs: Matrix, mask: Flags, estimator: str = "k3") -> Matrix:
    """Each token's estimate of KL(policy, reference), for tokens sampled from the policy.

    For a function that takes no mask, declare fixed={"mask": True}.
    """
    estimate: Function = {
        "k1": lambda log_r: -log_r,
        "k2": lambda log_r: log_r**2 / 2,
        "k3": lambda log_r: nx.exp(log_r) - 1 - log_r,
        "k3_capped": lambda log_r: nx.minimum(nx.exp(log_r) - 1 - log_r, 10),
    }[estimator]
    rows: Matrix = nx.each(
        lambda own, ref, kept: estimate(ref - own) if kept else 0, log_probs, ref_log_probs, mask
    )
    return rows


@operator(
    inputs={"losses": replace(TOKENS, gradient=True), "mask": MASK},
    outputs={"loss": ""},
    reference=reference.aggregate_loss,
    equation="mean over rows of (sum of losses where mask / count of mask)",
    source="the code of verl 0.9.1 and TRL 1.21.0",
    axes=_TOKEN_AXES,
    conventions=(
        Convention(
            "aggregation",
            {
                "sequence_mean": "the mean over rows of each row's mean, as in GRPO",
                "token_mean": "the mean over all counted tokens, as in DAPO",
                "sequence_sum": "the mean over rows of each row's sum",
                "fixed_length": "the mean over rows of each row's sum over T, as in Dr. GRPO",
                "token_sum": "the sum over all counted tokens",
            },
        ),
        Convention(
            "empty_rows",
            {
                "skipped": "a row that is masked whole is left out of the mean, as in verl",
                "counted": "it counts as a loss of 0, as in TRL",
            },
        ),
    ),
    laws=laws.AGGREGATE_LOSS,
    faults=faults.AGGREGATE_LOSS,
    **_masked("losses", needs=(one_token_counts,)),
)
def aggregate_loss(
    losses: Matrix, mask: Flags, aggregation: str = "sequence_mean", empty_rows: str = "skipped"
) -> Number:
    """One loss from the losses of the tokens where `mask` is true. A row is one sequence."""
    rows = [b for b in range(len(mask)) if any(mask[b]) or empty_rows == "counted"]
    sums = {b: nx.total(x for x, kept in zip(losses[b], mask[b], strict=True) if kept) for b in rows}
    return {
        "sequence_mean": nx.mean(sums[b] / max(1, sum(mask[b])) for b in rows),
        "token_mean": nx.total(sums.values()) / len(_where(mask)),
        "sequence_sum": nx.mean(sums.values()),
        "fixed_length": nx.mean(sums.values()) / len(mask[0]),
        "token_sum": nx.total(sums.values()),
    }[aggregation]
