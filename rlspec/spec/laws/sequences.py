import math
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number
from rlspec.reference.policy_gradient import log_softmax
from rlspec.reference.sequences import (
    aggregate_loss,
    counted,
    flat,
    group_advantages,
    kl_estimate,
    masked_gae,
    masked_mean,
    masked_whiten,
)
from rlspec.spec.law import Draw, Relations, at_most, equal
from rlspec.spec.laws.calculus import gradient, variables
from rlspec.spec.record import Function


def _masking(reference: Function) -> Function:
    def masked_entries_change_nothing(inputs: dict[str, Any], mask: Flags) -> Relations:
        """A masked entry, even NaN, changes nothing, and nor does a masked token put in anywhere."""
        nan, result = nx.constant(math.nan), reference(**inputs)
        for t in range(len(mask[0]) + 1):
            wider = {"mask": _with_column(mask, t, False)}
            for name, rows in inputs.items():
                if isinstance(rows, list) and name != "mask":
                    wider[name] = _with_column(
                        nx.each(lambda x, kept: x if kept else nan, rows, mask), t, nan
                    )
            yield equal(
                reference(**inputs | wider),
                _with_column(result, t, 0) if isinstance(result, list) else result,
            )

    return masked_entries_change_nothing


def _with_column(rows: Matrix, t: int, entry: Number) -> Matrix:
    return [[*row[:t], entry, *row[t:]] for row in rows]


def the_mean_lies_among_the_entries(values: Matrix, mask: Flags) -> Relations:
    """It lies between the least and the greatest counted entry."""
    entries = flat(counted(values, mask))
    yield at_most(min(entries), masked_mean(values, mask))
    yield at_most(masked_mean(values, mask), max(entries))


def whitened_entries_have_mean_zero(values: Matrix, mask: Flags, eps: Number) -> Relations:
    """The counted entries have mean 0, and a sample variance of at most 1."""
    entries = flat(counted(masked_whiten(values, mask, eps), mask))
    yield equal(nx.total(entries), 0)
    yield at_most(nx.dot(entries, entries), len(entries) - 1)


def undiscounted_gae_is_the_reward_to_go(rewards: Matrix, values: Matrix, mask: Flags) -> Relations:
    """At gamma = lam = 1, advantage plus value is the sum of the counted rewards from that token on."""
    advantages = masked_gae(rewards, values, mask, 1, 1)
    for paid, own, found in zip(*(counted(x, mask) for x in (rewards, values, advantages)), strict=True):
        for t, value in enumerate(own):
            yield equal(found[t] + value, nx.total(paid[t:]))


def groups_sum_to_zero(rewards: Matrix, eps: Number, draw: Draw) -> Relations:
    """Each group's advantages sum to 0, and a constant added to its rewards changes nothing."""
    advantages = group_advantages(rewards, eps)
    yield equal([nx.total(group) for group in advantages], 0)
    moved = [[x + shift for x in group] for group, shift in zip(rewards, draw(len(rewards)), strict=True)]
    yield equal(group_advantages(moved, eps), advantages)


def leaving_one_out_is_unbiased(draw: Draw) -> Relations:
    """Over all groups of three, leave-one-out advantages give the exact gradient of the mean reward."""
    chances, paid, answers = nx.softmax(draw(3)), draw(3), range(3)
    mean_reward = nx.dot(chances, paid)
    groups = [(a, b, c) for a in answers for b in answers for c in answers]
    advantages = group_advantages([[paid[a] for a in group] for group in groups], 1, "leave_one_out")
    for logit in answers:
        estimates = (
            math.prod(chances[a] for a in group)
            * nx.dot(row, [(a == logit) - chances[logit] for a in group])
            / 3
            for group, row in zip(groups, advantages, strict=True)
        )
        yield equal(nx.total(estimates), chances[logit] * (paid[logit] - mean_reward))


def k1_and_k3_are_unbiased(draw: Draw) -> Relations:
    """Over the policy's tokens, k1 and k3 average to KL(policy, reference), and k2 has its gradient."""
    own = log_softmax(variables(draw(4)))
    ref = log_softmax(draw(4))
    exact = nx.total(nx.exp(p) * (p - q) for p, q in zip(own, ref, strict=True))
    chances = [nx.stop_gradient(nx.exp(p)) for p in own]
    k1, k2, k3 = (nx.dot(chances, kl_estimate([own], [ref], [[True] * 4], k)[0]) for k in ("k1", "k2", "k3"))
    yield equal([k1.value, k3.value], exact.value)
    yield equal(gradient(k2, 4), gradient(exact, 4))


def k3_is_not_negative(log_probs: Matrix, ref_log_probs: Matrix, mask: Flags) -> Relations:
    """k3 is never negative, and is 0 where the two policies agree."""
    yield at_most(0, kl_estimate(log_probs, ref_log_probs, mask))
    yield equal(kl_estimate(log_probs, log_probs, mask), 0)


def the_means_agree_on_full_rows(losses: Matrix, mask: Flags) -> Relations:
    """The token mean is the masked mean, and with nothing masked so are sequence_mean and fixed_length."""
    yield equal(aggregate_loss(losses, mask, "token_mean"), masked_mean(losses, mask))
    filled, full = nx.each(lambda x, kept: x if kept else 1, losses, mask), nx.each(lambda _: True, mask)
    for aggregation in ("sequence_mean", "fixed_length"):
        yield equal(aggregate_loss(filled, full, aggregation), masked_mean(filled, full))


MASKED_MEAN = (_masking(masked_mean), the_mean_lies_among_the_entries)
MASKED_WHITEN = (_masking(masked_whiten), whitened_entries_have_mean_zero)
MASKED_GAE = (_masking(masked_gae), undiscounted_gae_is_the_reward_to_go)
GROUP_ADVANTAGES = (groups_sum_to_zero, leaving_one_out_is_unbiased)
KL_ESTIMATE = (_masking(kl_estimate), k1_and_k3_are_unbiased, k3_is_not_negative)
AGGREGATE_LOSS = (_masking(aggregate_loss), the_means_agree_on_full_rows)
