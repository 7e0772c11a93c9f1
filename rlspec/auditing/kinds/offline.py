"""The exact gradients of BCQ, and of CQL with continuous actions. Both value several actions a state."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from rlspec import arithmetic as nx
from rlspec import reference
from rlspec.arithmetic import Number
from rlspec.auditing.kinds import actors, bootstraps, critics, situations
from rlspec.auditing.kinds.bootstraps import Bootstrap, Worth, halves, pre_tanh
from rlspec.auditing.kinds.terms import Expected, Term, Violation, gradient_of, lift
from rlspec.auditing.kinds.view import Row, View
from rlspec.auditing.lab.environment import Step
from rlspec.auditing.lab.recorder import Backward

_ROUNDING = 1e-6
_FILTERED = "a next state whose best action is too unlikely"


def bcq_terms(view: View) -> list[Term]:
    if view.options.continuous:
        return [term for role in view.critics for term in _best_candidate_term(view, role)]
    return [*critics.td_terms(view, _CONSTRAINED), *_behaviour_term(view)]


def cql_terms(view: View) -> list[Term]:
    if not view.options.continuous:
        return critics.td_terms(view, bootstraps.GREEDY, conservative=True)
    terms = [term for role in view.critics for term in _sampled_penalty_term(view, role)]
    return terms if _spills(view) else [*terms, *actors.soft_terms(view), *actors.temperature_terms(view)]


def _spills(view: View) -> bool:
    """Whether a critic's pass leaves gradient on the policy, through its samples, that is never applied."""
    policy, passes = view.sheets["policy"], view.run.reaching(view.sheets["policy"])

    def trains_critic(backward: Backward) -> bool:
        return any(map(replace(view, backward=backward).trained_calls, view.critics))

    if view.backward not in passes or not trains_critic(view.backward):
        return False
    applied = [b for b in passes if view.run.applied(policy, b)]
    # The last pass of a joint loss may simply not have had its step, so there the actor needs its own pass.
    if view.backward is passes[-1]:
        return view.backward not in applied and not all(map(trains_critic, applied))
    return bool(applied) and view.backward not in applied


def _constrained(view: View, step: Step, _: Any) -> Worth:
    online, target, logits = (view.values(x, step.next_state) for x in ("q", view.target_of("q"), "policy"))
    [action] = reference.bcq_action([online], [nx.softmax(logits)], lift(view.options.threshold))
    name = f"{bootstraps.table_name(view)}({{}}, a{action})"
    return Worth(target[action], name, frozenset([_FILTERED] * (online[action] != max(online))))


_CONSTRAINED = Bootstrap(_constrained, lambda view: (_FILTERED,) * bool(view.options.threshold))


def _behaviour_term(view: View) -> list[Term]:
    def loss(step: Step, logits: Any) -> Number:
        decay = view.options.logit_weight * nx.mean([x * x for x in logits])
        return decay - actors.log_prob(view, logits, step.action)

    rows = view.rows("policy")
    expected = [Expected((row.step,), gradient_of(partial(loss, row.step), row.outputs)) for row in rows]
    return view.term("policy", rows, expected)


def _by_row(role: str, called: Sequence[int], batch: Sequence[int]) -> list[list[int]]:
    """For each state of the batch, its places in a call that was laid out as [B, N] or as [N, B]."""
    if not len(called) % len(batch):
        places = np.arange(len(called))
        for layout in (places.reshape(len(batch), -1), places.reshape(-1, len(batch)).T):
            if (np.array(called)[layout] == np.array(batch)[:, None]).all():
                return layout.tolist()
    raise Violation("shapes", f"The table {role} was not called on each state of the batch equally often.")


def _regressed(view: View, row: Row, worth: Worth) -> Expected:
    window = view.window(row.step, view.options.n_step)
    target = worth.value
    for step in reversed(window):
        [target] = reference.ddpg_target([lift(step.reward)], [target], [step.terminated], view.gamma)
    parts = situations.return_parts(window, worth.name, len(window))
    return critics.fitted(view, row, 0, target, parts, window, situations.boundary_tags(view, window))


def _needs(view: View) -> tuple[str, ...]:
    return (*situations.boundary_needs(view, view.options.n_step > 1), *critics.RESIDUALS)


def _best_candidate_term(view: View, role: str) -> list[Term]:
    # A row whose error is exactly 0 has no gradient, and still has its candidates.
    if not (rows := critics.logged_rows(view, role, zeros=True)):
        return []
    roles = [view.target_of(critic) for critic in view.critics]
    calls = [
        call for call in view.run.recorder.calls[: view.backward.calls] if call.sheet == view.sheets[roles[0]]
    ]
    if not calls or (actions := calls[-1].actions) is None:
        raise Violation("dependence", f"The table {roles[0]} was never called, and a target needs it.")
    reached = [view.window(row.step, view.options.n_step)[-1].next_state for row in rows]
    expected = []
    for row, state, places in zip(rows, reached, _by_row(roles[0], calls[-1].states, reached), strict=True):
        if len(places) != view.options.candidates:
            problem = (
                f"The target for s{row.step.state} is the best of {len(places)} actions, not of `candidates`."
            )
            raise Violation("target action", problem, [row.step])
        q = [[view.q(critic, state, actions[i].tolist()) for i in places] for critic in roles]
        [best] = reference.bcq_target([lift(0.0)], q[:1], q[-1:], [False], 1, lift(view.options.lam))
        expected.append(_regressed(view, row, Worth(best, "max (lam min + (1 - lam) max) Q_target({}, a')")))
    return view.term(role, rows, expected, needs=_needs(view))


def _log_density(view: View, proposal: str, step: Step, action: Any) -> Number:
    if proposal == "uniform":
        return -len(action) * nx.log(lift(view.options.bounds[1] - view.options.bounds[0]))
    mean, log_std = halves(view.values("policy", step.state if proposal == "policy" else step.next_state))
    return reference.tanh_gaussian_log_prob([pre_tanh(step, action)], [mean], [log_std])[0]


def _was_taken(row: Row, action: Any) -> bool:
    """A stored action may be rounded on its way to the environment, as when it is rescaled to the bounds."""
    return math.dist(action, row.step.action) <= _ROUNDING


def _logged_and_sampled(view: View, role: str) -> tuple[list[Row], list[list[tuple[Row, Any]]]]:
    """The rows at the logged actions, and for each those at other actions, in the order of the calls."""
    logged, others = list[Row](), []
    for call, rows in groupby(view.rows(role, zeros=True, steered=_spills(view)), lambda row: row.call):
        assert call.actions is not None
        pairs = list(zip(rows, map(tuple, call.actions.tolist()), strict=False))
        taken = [row for row, action in pairs if _was_taken(row, action)]
        if [row.step for row in taken] == [row.step for row in logged]:
            # The TD loss and the penalty may each score the logged actions.
            logged = [a._replace(got=a.got + b.got) for a, b in zip(logged, taken, strict=True)]
        else:
            logged += taken
        others.append([(row, action) for row, action in pairs if not _was_taken(row, action)])
    sampled: list[list[tuple[Row, Any]]] = [[] for _ in logged]
    if any(others) and not logged:
        raise Violation("actions", f"The critic {role} was not trained on the actions that were taken.")
    for pairs in filter(None, others):
        layout = _by_row(role, [row.step.state for row, _ in pairs], [row.step.state for row in logged])
        for own, places in zip(sampled, layout, strict=True):
            own += [pairs[i] for i in places]
    return logged, sampled


def _sampled_penalty_term(view: View, role: str) -> list[Term]:
    logged, sampled = _logged_and_sampled(view, role)
    proposals, weight = view.options.proposals, lift(view.options.cql_weight)
    lasts = [view.window(row.step, view.options.n_step)[-1] for row in logged]
    next_actions = view.actions_at((step.next_state for step in lasts), view.target_of(view.critics[0]))
    bootstrap = bootstraps.SOFT if view.options.backup_entropy else bootstraps.AT_ACTION
    rows, expected = [], []
    for row, last, next_action, pairs in zip(logged, lasts, next_actions, sampled, strict=True):
        step = row.step
        if not pairs or len(pairs) % len(proposals):
            problem = (
                f"The penalty at s{step.state} has {len(pairs)} actions, from {len(proposals)} proposals."
            )
            raise Violation("shapes", problem, [step])
        worth = bootstrap.after(view, last, next_action)
        fitted = _regressed(view, row, worth)
        sources = np.repeat(proposals, len(pairs) // len(proposals))
        shares = nx.softmax(
            [
                view.q(role, step.state, action) - _log_density(view, source, step, action)
                for source, (_, action) in zip(sources, pairs, strict=True)
            ]
        )
        rows += [row, *(other for other, _ in pairs)]
        expected.append(
            replace(fitted, gradient=[fitted.gradient[0] - weight], quantity=None, error=math.inf)
        )
        expected += [Expected((step,), [weight * share]) for share in shares]
    return view.term(role, rows, expected, needs=_needs(view))
