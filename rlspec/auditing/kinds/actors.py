"""The exact gradients of actors that follow a critic, and of IQL's value table."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rlspec import arithmetic as nx
from rlspec import reference
from rlspec.arithmetic import Number
from rlspec.auditing.kinds.bootstraps import halves, pre_tanh
from rlspec.auditing.kinds.critics import SIGNS, residual_tags
from rlspec.auditing.kinds.faults import Fault
from rlspec.auditing.kinds.terms import Expected, Term, Violation, gradient_of, lift, lifted
from rlspec.auditing.kinds.view import Row, View
from rlspec.auditing.lab.environment import Step
from rlspec.auditing.lab.recorder import TEMPERATURE

CAPPED = "a weight at its cap"


def log_prob(view: View, outputs: Any, action: Any) -> Number:
    """Of a categorical policy, or of a Gaussian with no squashing."""
    if not view.options.continuous:
        return reference.policy_gradient.log_softmax(outputs)[action]
    mean, log_std = halves(outputs)
    sample = [lift(x) if isinstance(x, int | float) else x for x in action]
    return reference.gaussian_log_prob([sample], [mean], [log_std])[0]


def deterministic_terms(view: View) -> list[Term]:
    options, rows = view.options, view.rows("actor", zeros=True)
    if not rows:
        return []
    pick = {"first": lambda q: q[0], "min": lambda q: nx.minimum(*q), "mean": nx.mean}[options.actor_critic]

    def loss(actions: Any) -> Number:
        q = [
            pick([view.q(role, row.step.state, action) for role in view.critics])
            for row, action in zip(rows, actions, strict=True)
        ]
        if options.bc_weight is None:
            return reference.ddpg_actor_loss(q)
        logged = lifted(np.array([row.step.action for row in rows]))
        return reference.td3_bc_loss(q, actions, logged, lift(options.bc_weight))

    flat, size = gradient_of(loss, np.array([row.outputs for row in rows])), rows[0].outputs.size
    expected = [Expected((row.step,), flat[i * size : (i + 1) * size]) for i, row in enumerate(rows)]
    return view.term("actor", rows, expected)


def soft_terms(view: View) -> list[Term]:
    rows = view.rows("policy")
    alpha = lift(0.0 if view.fault is Fault.NO_ENTROPY else view.options.alpha)

    def discrete(row: Row, _: Any, logits: Any) -> Number:
        q = [
            view.combined([view.q(role, row.step.state, a) for role in view.critics])
            for a in range(len(logits))
        ]
        return reference.sac_discrete_actor_loss([logits], [q], [q], alpha)

    def continuous(row: Row, action: Any, outputs: Any) -> Number:
        if action is None:
            problem = (
                f"No gradient passes from the critic to the policy through the action at s{row.step.state}: "
                "the sample is not reparameterised, or the policy is trained through a target."
            )
            raise Violation("dependence", problem, [row.step])
        mean, log_std = halves(outputs)
        drawn = zip(pre_tanh(row.step, action), mean, log_std, strict=True)
        sample = [m + nx.exp(s) * nx.stop_gradient((u - m) / nx.exp(s)) for u, m, s in drawn]
        q = view.combined([view.q(role, row.step.state, list(map(nx.tanh, sample))) for role in view.critics])
        return reference.sac_actor_loss(
            reference.tanh_gaussian_log_prob([sample], [mean], [log_std]), [q], [q], alpha
        )

    loss = continuous if view.options.continuous else discrete
    actions = view.actions_at((row.step.state for row in rows), view.critics[0], steered=True)
    expected = [
        Expected((row.step,), gradient_of(partial(loss, row, action), row.outputs))
        for row, action in zip(rows, actions, strict=True)
    ]
    return view.term("policy", rows, expected)


def temperature_terms(view: View) -> list[Term]:
    """The temperature's loss must use the batch, and the sampled actions, of the actor's."""
    calls = view.trained_calls(TEMPERATURE) if TEMPERATURE in view.sheets else []
    actor = _actor_pass(view) if calls else None
    if actor is None or not (rows := actor.rows("policy")):
        return []
    actions = actor.actions_at((row.step.state for row in rows), view.critics[0], steered=True)

    def sampled(row: Row, action: Any) -> Number:
        outputs = lifted(row.outputs)
        if not view.options.continuous:
            return -reference.categorical_entropy([outputs])[0]
        mean, log_std = halves(outputs)
        return reference.tanh_gaussian_log_prob([pre_tanh(row.step, action)], [mean], [log_std])[0]

    if view.options.continuous and None in actions:
        return []
    log_probs, wanted = list(map(sampled, rows, actions)), lift(view.options.target_entropy)
    gradient = gradient_of(
        lambda x: reference.sac_temperature_loss(x * len(rows), log_probs, wanted), calls[0].outputs[0]
    )
    got = np.sum([view.backward.gradients[call] for call in calls], axis=0)
    return [Term(TEMPERATURE, [got], [Expected((rows[0].step,), gradient)], TEMPERATURE)]


def _actor_pass(view: View) -> View | None:
    """The pass that trains the policy's last call. None after a new sample there, which no table sees."""
    reached = {call: backward for backward in view.run.backwards for call in backward.gradients}
    calls = [call for call in view.run.recorder.calls[: view.backward.calls] if call.sheet.role == "policy"]
    trained = next((call for call in reversed(calls) if call in reached), None)
    if trained is None:
        return None
    resampled = any(call.number > trained.number and call.states == trained.states for call in calls)
    return None if resampled and view.options.continuous else replace(view, backward=reached[trained])


def _logged_q(view: View, step: Step, target: bool = True) -> Number:
    roles = [view.target_of(role) if target else role for role in view.critics]
    return view.combined([view.q(role, step.state, step.action) for role in roles])


def expectile_terms(view: View) -> list[Term]:
    def expect(row: Row) -> Expected:
        q, tau = _logged_q(view, row.step), lift(view.options.expectile)
        gradient = gradient_of(lambda value: reference.expectile_loss(value, [q], tau), row.outputs)
        return Expected((row.step,), gradient, tags=residual_tags(row.outputs[0] - q.mid))

    rows = view.rows("value")
    return view.term("value", rows, list(map(expect, rows)), needs=SIGNS)


def weighted_cloning_terms(view: View) -> list[Term]:
    options = view.options

    def expect(row: Row) -> Expected:
        step = row.step
        advantage = (
            _logged_q(view, step, options.advantage_critic == "target") - view.values("value", step.state)[0]
        )
        weighting = [advantage], lift(options.temperature), lift(options.max_weight)
        gradient = gradient_of(
            lambda x: reference.awr_loss([log_prob(view, x, step.action)], *weighting), row.outputs
        )
        capped = advantage.mid > options.temperature * np.log(options.max_weight)
        return Expected((step,), gradient, tags=frozenset([CAPPED] * bool(capped)))

    rows = view.rows("policy", zeros=True)
    return view.term("policy", rows, list(map(expect, rows)), hopes=(CAPPED,))
