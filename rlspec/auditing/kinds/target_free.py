"""The exact gradients of categorical critics of continuous actions that have no target network."""

from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlspec import arithmetic as nx
from rlspec import reference
from rlspec.auditing.kinds import actors, situations
from rlspec.auditing.kinds.bootstraps import halves, pre_tanh
from rlspec.auditing.kinds.faults import Fault
from rlspec.auditing.kinds.terms import Expected, Quantity, Term, Violation, gradient_of, lift, lifted
from rlspec.auditing.kinds.view import Row, View
from rlspec.auditing.lab.lab import ACTION_SIZE
from rlspec.auditing.lab.scripts import PERIOD, Script
from rlspec.auditing.lab.tables import Table
from rlspec.spec.floats import NumpyArray

LESSER = {
    "q1": "a next state where q1 has the smaller mean",
    "q2": "a next state where q2 has the smaller mean",
}


def _slopes(script: Script, role: str, atoms: int) -> NumpyArray:
    """[PERIOD, atoms, ACTION_SIZE]."""
    return 4 * script.planted(f"{role} slopes", (atoms, ACTION_SIZE))


class AtActions(nn.Module):
    """A table of logits as a critic of (observations [B,2], actions [B,D]), linear in the action."""

    def __init__(self, table: Table) -> None:
        super().__init__()
        self.table = table

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        base, recorder = self.table(observations), self.table.recorder
        call = recorder.calls[-1]
        slopes = _slopes(recorder.journal.script, call.sheet.role, base.shape[-1])[
            np.array(call.states) % PERIOD
        ]
        logits: Tensor = base + (torch.tensor(slopes).to(base) * actions[:, None]).sum(-1)
        call.outputs, call.actions = (x.detach().double().numpy().copy() for x in (logits, actions))
        call.steered = actions.requires_grad and logits.requires_grad
        if call.steered:
            # A gradient taken for the actor alone never reaches the table's own output.
            logits.register_hook(partial(recorder.receive, call, self.table.weight))  # type: ignore[no-untyped-call]
        return logits


def _logits(view: View, role: str, state: int, action: Any) -> list[Any]:
    slopes = view.cached((role, "slopes"), partial(_slopes, view.run.script, role, view.options.n_atoms))
    pairs = zip(view.values(role, state), lifted(slopes[state % PERIOD]), strict=True)
    return [base + nx.dot(row, action) for base, row in pairs]


class _Means(View):
    """A critic's value is the mean of its distribution."""

    def q(self, role: str, state: int, action: Any) -> Any:
        ends = lift(self.options.v_min), lift(self.options.v_max)
        support = reference.distributional.atoms(self.options.n_atoms, *ends)
        return nx.dot(support, nx.softmax(_logits(self, role, state, action)))


def _check_call(view: View, role: str, row: Row) -> None:
    step, exact = row.step, _logits(view, role, row.step.state, row.step.action)
    if not all(abs(got - x.mid) <= x.radius for got, x in zip(row.outputs, exact, strict=True)):
        problem = f"The critic {role} was trained at s{step.state} on an action that was not taken there."
        raise Violation("actions", problem, [step])
    if not step.terminated and view.window(step, 1)[0].next_state not in row.call.states:
        problem = (
            f"The call of {role} that trains s{step.state} lacks s{step.next_state}. "
            "Without a target network, a state and its next state go in one batch, to share statistics."
        )
        raise Violation("dependence", problem, [step])


def _expected(view: View, row: Row, action: Any) -> Expected:
    window, options = view.window(row.step, 1), view.options
    step, ends = window[0], (lift(options.v_min), lift(options.v_max))
    tags, after, log_prob = situations.boundary_tags(view, window), lifted(0 * row.outputs), lift(0.0)
    if not step.terminated:
        if action is None:
            problem = f"No critic was called at s{step.next_state} for a target that is held constant."
            raise Violation("dependence", problem, [step])
        means = {role: view.q(role, step.next_state, action).mid for role in view.critics}
        chosen = (max if view.fault is Fault.LARGER_CRITIC else min)(means, key=means.__getitem__)
        after = _logits(
            view, view.critics[0] if view.fault is Fault.FIRST_CRITIC else chosen, step.next_state, action
        )
        tags |= {LESSER[chosen]} if chosen in LESSER else set()
        mean, log_std = halves(view.values("policy", step.next_state))
        [log_prob] = reference.tanh_gaussian_log_prob([pre_tanh(step, action)], [mean], [log_std])
    alpha = lift(0.0 if view.fault in (Fault.NO_ENTROPY, Fault.NO_TARGET_ENTROPY) else options.alpha)

    def loss(logits: Any) -> Any:
        sample = [lift(step.reward)], [log_prob], [step.terminated]
        return reference.target_free_loss([[logits]], [[after]], *sample, view.gamma, alpha, *ends)

    quantity = Quantity("target", None, situations.return_parts(window, "(Z - alpha log pi)({})", 1))
    return Expected(window, gradient_of(loss, row.outputs), quantity, frozenset(tags))


def target_free_terms(view: View) -> list[Term]:
    """The critics' terms, and SAC's for the policy."""
    view = _Means(*(getattr(view, field.name) for field in fields(view)))
    terms = actors.soft_terms(view)
    needs = (
        *situations.boundary_needs(view, False),
        *(LESSER[role] for role in view.critics if role in LESSER),
    )
    for role in view.critics:
        rows = view.rows(role)
        for row in rows:
            _check_call(view, role, row)
        actions = view.actions_at((view.window(row.step, 1)[0].next_state for row in rows), role)
        expected = [
            view.cached((role, row.step.state, action), partial(_expected, view, row, action))
            for row, action in zip(rows, actions, strict=True)
        ]
        terms += view.term(role, rows, expected, needs=needs)
    return terms
