"""One backward pass, read under one hypothesis about the agent."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rlspec import arithmetic as nx
from rlspec.arithmetic import Number
from rlspec.auditing.kinds.faults import Fault
from rlspec.auditing.kinds.terms import Expected, Term, Violation, lift, lifted
from rlspec.auditing.lab.environment import UNKNOWN, Step
from rlspec.auditing.lab.options import Options
from rlspec.auditing.lab.recorder import TARGET, Backward, Call, Sheet
from rlspec.auditing.lab.runs import Run
from rlspec.auditing.lab.scripts import PERIOD
from rlspec.spec.floats import NumpyArray

ACTORS = ("policy", "actor")
# With fewer rows in a call, wrong ones could pass by chance for right ones that were drawn several times.
_WHOLE_BUFFER = 5
_DISCOUNTS = {Fault.NO_DISCOUNT: 1.0, Fault.OWN_DISCOUNT: 0.99}


class Row(NamedTuple):
    step: Step
    outputs: NumpyArray
    got: NumpyArray
    call: Call


@dataclass(eq=False)
class View:
    """`memo` is shared by the passes of one run."""

    run: Run
    backward: Backward
    options: Options
    fault: Fault | None
    memo: dict[Hashable, dict[Hashable, Any]]

    @cached_property
    def gamma(self) -> Number:
        return lift(_DISCOUNTS.get(self.fault, self.options.gamma))  # type: ignore[arg-type]

    @cached_property
    def sheets(self) -> dict[str, Sheet]:
        return {role: self.run.sheet(role, self.backward) for role in self.run.recorder.layouts}

    @property
    def critics(self) -> tuple[str, ...]:
        return self.options.critic_roles

    def cached[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        known = self._known
        if key not in known:
            known[key] = compute()
        return known[key]  # type: ignore[no-any-return]

    @cached_property
    def _known(self) -> dict[Hashable, Any]:
        return self.memo.setdefault((self.backward.frontier, *self.sheets.values()), {})

    def target_of(self, role: str) -> str:
        online = self.fault is Fault.ONLINE_BOOTSTRAP or not self.options.target_network
        return role if online else role + TARGET

    def planted(self, role: str, state: int, stage: int = 0) -> NumpyArray:
        return self.run.recorder.values(self.sheets[role], stage)[state % PERIOD]  # type: ignore[no-any-return]

    def values(self, role: str, state: int, stage: int = 0) -> Any:
        return lifted(self.planted(role, state, stage))

    def q(self, role: str, state: int, action: Any) -> Number:
        values = self.values(role, state)
        return values[0] + nx.dot(values[1:], action) if self.options.continuous else values[action]

    def combined(self, values: Sequence[Number]) -> Number:
        """One value from each critic, as one."""
        if self.fault is Fault.FIRST_CRITIC or len(values) == 1:
            return values[0]
        if self.fault is Fault.LARGER_CRITIC:
            return nx.maximum(*values)
        return nx.mean(values) if self.options.ensemble == "mean" else nx.minimum(*values)

    def rows(self, role: str, zeros: bool = False, steered: bool = False) -> list[Row]:
        """Those that got gradient, or with `zeros` all transitions of the calls that did."""
        steps, rows = self.run.journal.steps, []
        gradients = {call: self.backward.gradients[call] for call in self.trained_calls(role, steered)}
        first = next(iter(gradients), None)
        if (
            first
            and len(first.states) > 1
            and all(np.array_equal(x.outputs, first.outputs) for x in gradients)
        ):
            # The parts of one loss may each call the table on the same batch.
            gradients = {first: np.sum(list(gradients.values()), axis=0)}
        for call, gradient in gradients.items():
            moved = np.count_nonzero(gradient.reshape(len(call.states), -1), axis=1)
            for i, state in enumerate(call.states):
                step = steps.get(state)
                if moved[i] and step is None:
                    raise self._no_transition(role, state)
                if step and (moved[i] or zeros or self.options.zeros):
                    rows.append(Row(step, call.outputs[i], gradient[i], call))
        return rows

    def term(self, role: str, rows: Sequence[Row], expected: Sequence[Expected], **tags: Any) -> list[Term]:
        if not rows:
            return []
        # A row whose residual is zero gets no gradient, and still counts in a mean.
        called = sum(len(call.states) for call in self.trained_calls(role))
        shape = role, len(rows), called, self.run.between_steps(self.sheets[role], self.backward)
        got, states = [row.got for row in rows], rows[0].call.states
        if self.options.repeats and len(set(states)) == len(states) >= _WHOLE_BUFFER:
            got = [
                x / _times_drawn(x, row, self.options.repeats) for x, row in zip(got, expected, strict=True)
            ]
        return [Term(role, got, expected, shape, **tags)]

    def actions_at(self, states: Iterable[int], role: str, steered: bool = False) -> list[Any]:
        """For each of `states` in turn, the action at which the agent last called a critic there, or None."""
        states = list(states)
        wanted, found = Counter(states), defaultdict[int, list[Any]](list)
        # A critic that is its own target is also called on the rows that it trains, which are no targets.
        own_target = not (steered or self.options.target_network)
        for call in reversed(self.run.recorder.calls[: self.backward.calls]):
            gradient = self.backward.gradients.get(call)
            usable = gradient is not None and call.steered if steered else True
            if usable and call.sheet == self.sheets[role] and call.actions is not None:
                for i, state in reversed(list(enumerate(call.states))):
                    trained = call.steered or (gradient is not None and gradient[i].any())
                    if len(found[state]) < wanted[state] and not (own_target and trained):
                        found[state].append(tuple(call.actions[i].tolist()))
                if all(len(found[state]) == count for state, count in wanted.items()):
                    break
        return [found[state].pop() if found[state] else None for state in states]

    def window(self, step: Step, n: float, rollouts: bool = False) -> tuple[Step, ...]:
        """Up to `n` steps from this one, as far as its episode and the data, or its rollout, go."""
        limit = self.rollout_end(step) if rollouts or self.options.flushes else self.backward.frontier
        steps, following = [step], self.run.journal.following
        while len(steps) < n and (after := following.get(steps[-1].number)) and after.number < limit:
            if self._stops(steps[-1], after):
                break
            steps.append(after)
        read = [x._replace(terminated=False, truncated=False) if x.ended else x for x in steps[:-1]]
        read.append(self._last(steps, limit))
        if self.options.clip_rewards:
            read = [x._replace(reward=min(max(x.reward, -1.0), 1.0)) for x in read]
        return tuple(read)

    def rollout_end(self, step: Step) -> int:
        return next((end for end in self.run.frontiers if end > step.number), step.number + 1)

    def _stops(self, step: Step, after: Step) -> bool:
        if self.fault is Fault.THROUGH_EVERY_END:
            return False
        if step.ended:
            return step.terminated or self.fault not in (Fault.THROUGH_TIMEOUT, Fault.TRACE_THROUGH_TIMEOUT)
        return after.state != step.next_state and self.fault is not Fault.THROUGH_RESET

    def _last(self, steps: list[Step], limit: int) -> Step:
        step, after = steps[-1], self.run.journal.following.get(steps[-1].number)
        match self.fault:
            case Fault.TIMEOUT_AS_TERMINATION:
                return step._replace(terminated=step.ended)
            case Fault.TERMINATION_IGNORED:
                return step._replace(terminated=False)
            case Fault.TIMEOUT_WINS:
                return step._replace(terminated=step.terminated and not step.truncated)
            case Fault.FLAGS_SWAPPED:
                return step._replace(terminated=step.truncated)
            case Fault.MASK_INVERTED:
                return step._replace(terminated=not step.terminated)
            case Fault.LATE_TERMINATION:
                return step._replace(terminated=steps[0].terminated)
            case Fault.SAME_OBSERVATION:
                return step._replace(next_state=step.state)
            case Fault.RESET_OBSERVATION if step.ended:
                return step._replace(next_state=after.state if after else step.next_state + 1)
            case Fault.ROLLOUT_AS_TERMINATION if not after or after.number >= limit:
                return step._replace(terminated=True)
        return step

    def trained_calls(self, role: str, steered: bool = False) -> list[Call]:
        """A call at actions that carry gradient trains the actor, and counts only with `steered`."""
        sheet = self.sheets[role]
        calls = [
            call for call in self.backward.gradients if call.sheet == sheet and (steered or not call.steered)
        ]
        if calls and role not in ACTORS and self._thrown_away(sheet):
            return []
        return sorted((call for call in calls if call.states), key=lambda call: call.number)

    def _thrown_away(self, sheet: Sheet) -> bool:
        """An actor's loss may spill gradient on a critic with a pass of its own, if it is never applied."""

        def trains_actor(backward: Backward) -> bool:
            return any(call.sheet.role in ACTORS for call in backward.gradients)

        if not trains_actor(self.backward) or all(map(trains_actor, self.run.reaching(sheet))):
            return False
        return not self.run.applied(sheet, self.backward)

    def _no_transition(self, role: str, state: int) -> Violation:
        if state == UNKNOWN:
            return Violation(
                "observations",
                f"The table {role} was trained on an observation that the environment never gave: "
                "an unwritten slot of a buffer, or one that was rescaled or cast.",
            )
        before = [step for step in self.run.journal.steps.values() if step.next_state == state]
        slip = (
            "an ended episode's last observation starts a transition: it was kept after the reset, or the "
            "step of an autoreset was stored"
            if any(step.ended for step in before)
            else "a later observation took the place of the stored one, as when an array is not copied"
        )
        return Violation(
            "dependence",
            f"Gradient reaches {role} at s{state}, where no action was taken. Either a target is not held "
            f"constant, or {slip}.",
            before,
        )


def _times_drawn(got: NumpyArray, expected: Expected, repeats: int) -> float:
    exact = expected.exact
    ratio = float(got.ravel() @ exact / (exact @ exact)) if exact.any() else 0.0
    return float(np.fmax(np.round(ratio * repeats), 1))
