import json
import random
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import rlspec
from tests.auditing.dqn import dqn

audit = partial(rlspec.audit, kind="dqn", raises=False)

CORRECT = {
    "plain": (dqn(), {}),
    "greedy, whole buffer, summed": (
        dqn("greedy", "extra_reset", batch=None, loss=partial(F.mse_loss, reduction="sum")),
        {},
    ),
    "stacked, one-hot": (dqn("stacked", "one_hot", "double", "keeps_collecting"), {"double": True}),
    "copies": (dqn("copies", "loads_state", "frozen", updates=3, lr=1e6), {}),
    "target is a copy": (dqn("target_is_copy", "copies_after", updates=2), {}),
    "functional": (dqn("functional"), {}),
    "torch.func.grad": (dqn("func_grad"), {}),
    "row by row": (dqn("row_by_row", batch=None), {}),
    "a batch of one": (dqn(batch=1, loss=F.smooth_l1_loss), {}),
    "waits for a batch": (dqn("waits", batch=32), {}),
    "no replacement": (dqn("no_replacement", "holds_back", n=3, batch=7), {"n_step": 3}),
    "n-step": (dqn(n=3), {"n_step": 3}),
    "masked": (dqn("masked", "double"), {"masked": True, "double": True}),
    "drawn from the outputs": (dqn("drawn_afterwards", batch=None), {}),
    "weighted": (dqn("weighted"), {"prioritised": True}),
    "no target network": (dqn("online_bootstrap"), {"target_network": False}),
    "polyak": (dqn("loads_state"), {"tau": 0.25}),
    "period": (dqn(), {"target_period": 3}),
}


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_agent_passes(name):
    one_update, declared = CORRECT[name]
    rlspec.audit(one_update, "dqn", **declared)


@pytest.mark.parametrize(
    ("loss", "note"),
    [
        (lambda q, y: ((q - y) ** 2).sum() / 2, "The loss is squared. Scale of each row's loss: q 1/2."),
        (F.smooth_l1_loss, "The loss is Huber(1). Scale of each row's loss: q 1/16."),
        (partial(F.huber_loss, delta=0.5), "The loss is Huber(1/2)."),
        (partial(F.huber_loss, delta=0.3), "The loss is Huber(0.3)."),
        (partial(F.huber_loss, delta=1.345), "The loss is Huber(1.345)."),
        (partial(F.smooth_l1_loss, beta=3.0), "The loss is Huber(3)."),
        (partial(F.huber_loss, delta=15.0), "The loss is Huber(15)."),
    ],
)
def test_the_loss_is_named(loss, note):
    assert note in str(rlspec.audit(dqn(loss=loss), "dqn"))


@pytest.mark.parametrize("batch", [1, 16])
def test_a_rare_delta_hides_no_fault_and_raises_no_alarm(batch):
    loss = partial(F.huber_loss, delta=0.7)
    assert rlspec.audit(dqn(loss=loss, batch=batch), "dqn").ok
    report = rlspec.audit(dqn("timeout_as_termination", loss=loss, batch=batch), "dqn", raises=False)
    assert report.fault == "timeout_as_termination"


def test_a_loss_that_levels_off_on_one_side_is_not_huber():
    def loss(q, y):
        return torch.where(q > y, F.huber_loss(q, y, reduction="none", delta=3.0), (q - y) ** 2 / 2).mean()

    assert rlspec.audit(dqn(loss=loss), "dqn", raises=False).verdict == "wrong"


@pytest.mark.parametrize(
    ("fault", "n", "batch", "words"),
    [
        ("timeout_as_termination", 1, 16, "it lacks gamma Q_target(s"),
        ("termination_ignored", 1, 16, "the excess is gamma Q_target(s"),
        ("timeout_wins", 1, 1, "is terminal"),
        ("reset_observation", 1, 2, "in place of"),
        ("online_bootstrap", 1, 16, "it has gamma Q(s"),
        ("target_picks", 1, 16, "argmax Q_target"),
        ("late_termination", 2, 16, "the excess is gamma^2 Q_target(s"),
        ("through_timeout", 2, 16, "only timed out"),
        ("discounted_once", 2, 16, "in place of gamma^2"),
        ("discounted_in_full", 3, 16, "it has gamma^3"),
    ],
)
def test_a_known_fault_is_named_with_its_term(fault, n, batch, words):
    report = audit(dqn(fault, n=n, batch=batch, loss=F.smooth_l1_loss), n_step=n)
    assert (report.verdict, report.fault) == ("wrong", fault)
    assert words in report.problem
    assert 1 <= len(report.counterexample.inputs["rewards"]) <= n
    json.dumps(report.to_json(), allow_nan=False)


@pytest.mark.parametrize(
    ("one_update", "declared", "words"),
    [
        (dqn("batch_max"), {}, "The target for s"),
        (dqn("drawn_afterwards", "timeout_wins", batch=None), {}, " s"),
        (dqn("broadcast"), {}, "The target for s"),
        (dqn("batch_axis"), {}, "the action taken there was"),
        (dqn("max_for_taken"), {}, "the action taken there was"),
        (dqn("undetached"), {}, "Gradient flows into q_target"),
        (dqn("residual_gradient"), {}, "not held constant"),
        (dqn("shared"), {}, "it has gamma Q(s"),
        (dqn("stale_observation"), {}, "where no action was taken"),
        (dqn("no_reset_on_timeout"), {}, "without a reset"),
        (dqn("unwritten_slot"), {}, "never gave"),
        (dqn("uncleared", updates=2), {}, "not cleared"),
        (dqn(loss=lambda q, y: -F.mse_loss(q, y)), {}, "wrong sign"),
        (dqn(loss=F.l1_loss), {}, " s"),
        (dqn(loss=lambda q, y: ((q - y).clamp(-1, 1) ** 2).mean()), {}, "gets no gradient"),
        (dqn(loss=lambda q, y: ((y - q).relu() ** 2).mean()), {}, "gets no gradient"),
        (dqn(loss=lambda q, y: F.mse_loss(q, 1.01 * y), batch=1), {}, "The target for s"),
        (dqn(loss=lambda q, y: F.mse_loss(q, y) * np.nan), {}, "nan"),
        (dqn(), {"prioritised": True}, "The target for s"),
        (dqn("online_bootstrap"), {"masked": True, "target_network": False}, "The target for s"),
        (dqn("swapped_tau"), {"tau": 0.25}, "weights are swapped"),
        (dqn("never_follows"), {"tau": 0.25}, "moved after none"),
        (dqn("every_update"), {"target_period": 2}, "once in every 2"),
    ],
)
def test_other_faults_are_wrong(one_update, declared, words):
    report = audit(one_update, **declared)
    assert report.verdict == "wrong"
    assert words in report.problem


@pytest.mark.parametrize(
    ("one_update", "declared", "passes"),
    [
        (dqn("double"), {}, "double=True"),
        (dqn(), {"double": True}, "double=False"),
        (dqn("double", n=3), {}, "double=True, n_step=3"),
        (dqn("clip_rewards", loss=F.smooth_l1_loss), {}, "clip_rewards=True"),
    ],
)
def test_an_undeclared_variant_gets_its_declaration(one_update, declared, passes):
    report = audit(one_update, **declared)
    assert (report.verdict, report.declaration) == (
        "convention",
        f'rlspec.audit(one_update, "dqn", {passes})',
    )


@pytest.mark.parametrize(
    ("one_update", "declared", "words"),
    [
        (lambda lab: None, {}, "No gradient reached"),
        (dqn("drops_terminals"), {}, "a termination"),
        (dqn("drops_short", n=2), {"n_step": 2}, "a termination"),
    ],
)
def test_an_update_that_shows_too_little_is_unchecked(one_update, declared, words):
    report = audit(one_update, **declared)
    assert report.verdict == "unchecked"
    assert words in report.problem


@pytest.mark.parametrize(
    "one_update", [lambda lab: sys.exit(0), lambda lab: 1 / 0, lambda lab: lab.table("v")]
)
def test_whatever_the_agent_does_is_a_verdict(one_update):
    with pytest.raises(rlspec.CheckFailed) as caught:
        rlspec.audit(one_update, "dqn")
    assert caught.value.report.verdict == "crashed"


@pytest.mark.parametrize(
    "declared", [{"n_step": 0}, {"double": "yes"}, {"clip": 0.2}, {"seed": -1}, {"kind": "dq"}]
)
def test_bad_arguments_raise(declared):
    with pytest.raises((ValueError, LookupError)):
        audit(dqn(), **declared)


def test_a_crash_on_a_short_buffer_is_listed_when_longer_scripts_pass():
    report = rlspec.audit(dqn("no_replacement", batch=20), "dqn")
    assert "scripts of 8 steps, on which it raised ValueError" in str(report)


def test_a_seed_repeats_itself_and_leaves_the_callers_generators_alone():
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    first = str(audit(dqn("batch_max"), seed=5))
    assert (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()) == before
    random.random()
    assert str(audit(dqn("batch_max"), seed=5)) == first
