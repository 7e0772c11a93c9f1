"""What must hold of a run as a whole: resets, constant targets, cleared gradients and schedules."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from rlspec import reference
from rlspec.auditing.kinds.terms import Violation, lifted
from rlspec.auditing.kinds.view import ACTORS
from rlspec.auditing.lab.options import Options
from rlspec.auditing.lab.recorder import TARGET, TEMPERATURE, Backward, Motion, Sheet
from rlspec.auditing.lab.runs import Run
from rlspec.auditing.lab.scripts import PERIOD
from rlspec.checking.tolerance import Band
from rlspec.spec.floats import FLOAT32, NumpyArray

SYNC, DELAY = "two updates of each target table", "two updates of the actor"
# A normal sample lies this many deviations out once in 10^15 draws.
_DEVIATIONS = 8


def schedule_needs(options: Options) -> tuple[str, ...]:
    return (SYNC,) * bool(options.tau or options.target_period) + (DELAY,) * bool(options.policy_delay)


def check_conduct(run: Run, options: Options) -> set[str]:
    """Raises a Violation, or returns which of the schedules were seen in full."""
    if step := run.journal.overrun:
        problem = f"The episode ended at s{step.next_state}, and the agent stepped on without a reset."
        raise Violation("resets", problem, [step])
    _targets_are_constant(run)
    _gradients_are_cleared(run)
    _gradients_are_applied(run)
    for sheet in run.weights:
        _actor_leaves_critic_alone(run, sheet)
        _no_pass_is_lost(run, sheet)
    if options.exploration_noise is not None:
        _exploration_is_centred(run, options)
    if not (needs := schedule_needs(options)) or not run.backwards:
        return set()
    critic = run.sheet(options.critic_roles[0], run.backwards[0])
    updates = list(_updates(run, critic))
    seen = set()
    if SYNC in needs:
        targets = [role for role in run.recorder.layouts if role.endswith(TARGET)]
        followed = [_follows(run, options, role, updates) for role in targets if _in_use(role, options)]
        seen |= {SYNC} if all(followed) else set()
    if DELAY in needs and _is_delayed(run, options.policy_delay, updates):
        seen.add(DELAY)
    return seen


def _in_use(role: str, options: Options) -> bool:
    return options.target_actor or role != "actor" + TARGET


def _targets_are_constant(run: Run) -> None:
    for backward in run.backwards:
        for call, gradient in backward.gradients.items():
            family = call.sheet.role.removesuffix(TARGET)
            if call.sheet != run.sheet(family, backward) and gradient.any():
                state = call.states[int(np.argwhere(gradient)[0][0])]
                steps = [
                    step for step in run.journal.steps.values() if state in (step.state, step.next_state)
                ]
                problem = f"Gradient flows into {family}{TARGET} at s{state}. A target must be held constant."
                if not run.reaching(run.sheet(family, backward)):
                    problem += f" None reaches {family}, as if the two were swapped."
                raise Violation("dependence", problem, steps)


def _gradients_are_cleared(run: Run) -> None:
    for sheet in run.weights:
        for earlier, later in pairwise(run.reaching(sheet)):
            stepped = not np.array_equal(earlier.weights[sheet], later.weights[sheet])
            if stepped and sheet in later.uncleared & later.added_to and run.applied(sheet, later):
                problem = (
                    f"The gradient of {sheet.role} is not cleared after a step of the optimiser, so the next "
                    "step applies it again."
                )
                raise Violation("optimiser", problem)


def _gradients_are_applied(run: Run) -> None:
    """An update needs no optimiser. One that steps some table must not leave out another that it trains."""
    recorder = run.recorder
    for sheet in sorted(recorder.passed_over - recorder.stepped):
        # A line search may reject its step, and a temperature's table may only stand in for its parameter.
        exempt = sheet.role == TEMPERATURE or recorder.layouts[sheet.role].motion is Motion.FOLLOWS
        if not exempt and not run.moved(sheet):
            problem = (
                f"An optimiser takes a step, but the gradient of {sheet.role} is never applied. Either it is "
                "cleared before the step, or the table's parameter is in no optimiser."
            )
            raise Violation("optimiser", problem)


def _no_pass_is_lost(run: Run, sheet: Sheet) -> None:
    """A cleared gradient may have been set aside, so it is lost only if rows that it reached never move."""
    layouts = run.recorder.layouts
    # A line search takes no steps, and a delayed actor may skip its own.
    delayed = sheet.role in ACTORS and any(layout.critic for layout in layouts.values())
    if delayed or layouts[sheet.role].motion is Motion.FOLLOWS:
        return
    for earlier, later in pairwise(run.reaching(sheet)):
        cleared = sheet in earlier.added_to and sheet not in later.uncleared and earlier.steps == later.steps
        # Passes that reach other tables are of another loss, which may only have spilt on this one.
        alike = {call.sheet for call in earlier.gradients} == {call.sheet for call in later.gradients}
        if cleared and alike and sheet in run.recorder.stepped and run.applied(sheet, later):
            calls = [(c, x) for c, x in earlier.gradients.items() if c.sheet == sheet and c.states]
            rows = {c.states[i] % PERIOD for c, x in calls if not c.steered for i in np.nonzero(x)[0]}
            if not all(run.weights[sheet][row].any() for row in rows):
                problem = (
                    f"A gradient of {sheet.role} is cleared before any step applies it. To accumulate "
                    "several passes, clear it once before the first."
                )
                raise Violation("optimiser", problem)


def _actor_leaves_critic_alone(run: Run, critic: Sheet) -> None:
    """An actor's loss may leave gradient on a critic, but not in the sum that the critic's step applies."""
    spilt = own = False
    weights = None
    for backward in run.reaching(critic):
        if critic not in backward.added_to:
            continue
        if critic not in backward.uncleared or not np.array_equal(weights, backward.weights[critic]):  # type: ignore[arg-type]
            spilt = own = False
        weights = backward.weights[critic]
        calls = [call for call, x in backward.gradients.items() if call.sheet == critic and x.any()]
        own |= any(not call.steered for call in calls)
        # CQL's own loss scores samples of the policy, which it does not train.
        actors = {call.sheet for call in backward.gradients if call.sheet.role in ACTORS}
        if any(call.steered and not call.frozen for call in calls):
            spilt |= any(run.applied(actor, backward) for actor in actors)
        if spilt and own and run.applied(critic, backward):
            problem = (
                f"The actor's loss leaves gradient on {critic.role}, and the critic's optimiser applies it "
                "along with its own. Clear it before the critic's pass, or freeze the critic in the actor's."
            )
            raise Violation("optimiser", problem)


def _exploration_is_centred(run: Run, options: Options) -> None:
    reach = _DEVIATIONS * options.exploration_noise + 1e-5 * max(map(abs, options.bounds))
    acted = {s: call for call in run.recorder.calls[::-1] if call.sheet.role == "actor" for s in call.states}
    trained = {call for backward in run.backwards for call in backward.gradients}
    for state, step in run.journal.steps.items():
        if state in acted and acted[state] not in trained:
            centre = run.recorder.values(acted[state].sheet)[state % PERIOD]
            if not np.abs(step.action - centre).max() <= reach:
                problem = (
                    f"The action at s{state} is {np.round(step.action, 4).tolist()}, and the actor gave "
                    f"{centre.tolist()}: too far for noise of deviation {options.exploration_noise}."
                )
                raise Violation("exploration", problem, [step])


def _updates(run: Run, critic: Sheet) -> Iterator[Backward]:
    """The first pass of each step that the critic's optimiser took."""
    last = None
    for backward in run.reaching(critic):
        own = any(call.sheet == critic and not call.steered for call in backward.gradients)
        fresh = last is None or not np.array_equal(last.weights[critic], backward.weights[critic])
        if own and fresh and run.applied(critic, backward):
            yield (last := backward)


def _blends(old: NumpyArray, online: NumpyArray, tau: float, new: NumpyArray) -> bool:
    # Rows that no transition touched are all alike.
    triples = np.unique(np.stack([old.ravel(), online.ravel(), new.ravel()]), axis=1)
    exact = reference.polyak_update(lifted(triples[0]), lifted(triples[1]), tau)
    return not Band.around(np.array(exact, dtype=object), ()).rejects(triples[2], FLOAT32).any()


def _follows(run: Run, options: Options, role: str, updates: list[Backward]) -> bool:
    tau = options.tau or 1.0
    online, moved, idle = role.removesuffix(TARGET), [], set()
    for count, (before, after) in enumerate(pairwise(updates), 1):
        old, new = (b.weights.get(run.sheet(role, b)) for b in (before, after))
        sources = [b.weights.get(run.sheet(online, b)) for b in (after, before)]
        if old is None or new is None or sources[0] is None or sources[1] is None:
            return False
        if np.array_equal(old, new):
            # A target that equals its table looks the same whether or not it was updated.
            idle |= {count} if np.array_equal(old, sources[0]) else set()
        elif any(_blends(old, source, tau, new) for source in sources):  # type: ignore[arg-type]
            moved.append(count)
        else:
            swapped = any(_blends(old, source, 1 - tau, new) for source in sources)  # type: ignore[arg-type]
            problem = (
                f"After update {count}, {role} is not (1 - tau) {role} + tau {online}, with tau = {tau}."
            )
            problem += " The two weights are swapped." * swapped
            raise Violation("target update", problem + " For a soft update, declare tau." * (not options.tau))
    _target_on_schedule(run, options, role, updates, moved, idle)
    return len(moved) > 1


def _target_on_schedule(
    run: Run, options: Options, role: str, updates: list[Backward], moved: list[int], idle: set[int]
) -> None:
    published = options.delays_targets and not options.target_period
    period, count = options.target_period or (published and options.policy_delay) or 1, len(updates) - 1
    if _periodic(moved, idle, period, count):
        return
    with_actor = bool(moved) and set(moved) == set(_actor_moves(run, updates)) - idle
    # A delay that is not declared is not checked. And while the actor rests, its own target may too.
    if with_actor and (published or (role == "actor" + TARGET and period == 1)):
        return
    problem = _off_schedule(f"The table {role}", moved, period, count)
    if published and _periodic(moved, idle, 1, count):
        problem += " It follows every update, where TD3 as published moves it only with the delayed actor."
    elif with_actor and not options.target_period:
        problem += " It moves only with the delayed actor, and target_period is not declared."
    raise Violation("schedule", problem)


def _actor_role(run: Run) -> str:
    return "actor" if "actor" in run.recorder.layouts else "policy"


def _actor_moves(run: Run, updates: list[Backward]) -> list[int]:
    weights = [b.weights.get(run.sheet(_actor_role(run), b), np.zeros(0)) for b in updates]
    return [count for count, pair in enumerate(pairwise(weights), 1) if not np.array_equal(*pair)]


def _is_delayed(run: Run, period: int, updates: list[Backward]) -> bool:
    moved, count = _actor_moves(run, updates), len(updates) - 1
    if not _periodic(moved, set(), period, count):
        raise Violation("schedule", _off_schedule(f"The {_actor_role(run)}", moved, period, count))
    return len(moved) > 1


def _periodic(moved: list[int], idle: set[int], period: int, count: int) -> bool:
    """Any phase will do, since agents differ in whether they count from 0 or from 1."""
    return any(set(range(phase, count + 1, period)) - idle == set(moved) for phase in range(1, period + 1))


def _off_schedule(subject: str, moved: list[int], period: int, count: int) -> str:
    when = f"after update{'s' * (len(moved) > 1)} {', '.join(map(str, moved))}" if moved else "after none"
    return f"{subject} moved {when} of the first {count}. It is due once in every {period}."
