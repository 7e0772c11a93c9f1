"""The situations that an audit must have seen before it may pass, and the names of a target's parts."""

from bisect import bisect_left
from collections.abc import Sequence

from rlspec.auditing.kinds.view import View
from rlspec.auditing.lab.environment import Step

ORDINARY = "a step inside an episode"
AFTER_RESET = "the first step after a reset"
FULL_WINDOW = "a window of full length"
ROLLOUT_END = "the last step of a rollout"
OUTSIDE_RESET = "a reset from outside"
RECENT = "a step among the last third collected"
LAST_OF_MANY = "a window of just the last step of a longer episode"
ZERO_REWARD = "a reward of exactly zero"
_ENDS = {
    (True, False): ("termination", "a termination"),
    (False, True): ("truncation", "a time-out"),
    (True, True): ("both", "a step that both terminates and times out"),
}


def _run_up(end: str) -> str:
    return f"a step that leads up to {end}"


def _is_recent(view: View, step: Step) -> bool:
    before, collected = (
        bisect_left(view.run.experience, number, key=lambda x: x.number)
        for number in (step.number, view.backward.frontier)
    )
    return 3 * before >= 2 * collected


def boundary_tags(view: View, window: Sequence[Step]) -> set[str]:
    first, last = window[0], window[-1]
    tags = {AFTER_RESET} if first.state in view.run.journal.starts else set()
    if not first.reward:
        tags.add(ZERO_REWARD)
    if view.run.script.wraps and _is_recent(view, window[: view.options.n_step][-1]):
        tags.add(RECENT)
    if first.terminated and first.age:
        tags.add(LAST_OF_MANY)
    if not first.ended:
        tags.add(ORDINARY)
    if last.ended:
        end = _ENDS[last.terminated, last.truncated][1]
        # A window that a time-out cuts short may be dropped. One that terminates holds the final reward.
        if len(window) == 1 or last.truncated:
            tags.add(end)
        return tags | {_run_up(end)} if len(window) > 1 else tags
    after = view.run.journal.following.get(last.number)
    if after is None or after.number >= view.rollout_end(last):
        tags.add(ROLLOUT_END)
    elif after.state != last.next_state:
        tags.add(OUTSIDE_RESET)
    return tags | {FULL_WINDOW} if len(window) == view.options.n_step else tags


def boundary_needs(view: View, several_steps: bool) -> tuple[str, ...]:
    without = set(view.options.without)
    ends = [end for name, end in _ENDS.values() if not (name in without or (name == "both" and without))]
    run_ups = map(_run_up, ends[:2] if several_steps else ())
    needs = [ORDINARY, RECENT, ZERO_REWARD, *ends, *[AFTER_RESET] * bool(ends)]
    if view.options.n_step > 1:
        needs += [FULL_WINDOW, *[LAST_OF_MANY] * ("termination" not in without)]
    return (*needs, *run_ups)


def power(base: str, exponent: int) -> str:
    return "" if exponent == 0 else f"{base} " if exponent == 1 else f"{base}^{exponent} "


def return_parts(window: Sequence[Step], bootstrap: str, exponent: int) -> tuple[str, ...]:
    """`bootstrap` is a name with {} for the state."""
    rewards = tuple(f"{power('gamma', k)}r(s{step.state})" for k, step in enumerate(window))
    last = power("gamma", exponent) + bootstrap.format(f"s{window[-1].next_state}")
    return rewards if window[-1].terminated else (*rewards, last)
