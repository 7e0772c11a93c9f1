"""Every trajectory of a policy with its probability, for taking exact expectations."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from rlspec.mdp.model import MDP
from rlspec.mdp.numbers import ONE
from rlspec.mdp.policies import Policy, action_probabilities

MAX_TRAJECTORIES = 10_000_000
MAX_HORIZON = 10_000


class Trajectory(NamedTuple):
    """One episode, with an entry a step. It is `truncated` if the horizon cut it before it terminated."""

    probability: Fraction
    states: tuple[int, ...]
    actions: tuple[int, ...]
    rewards: tuple[Fraction, ...]
    next_states: tuple[int, ...]
    terminated: tuple[bool, ...]
    truncated: tuple[bool, ...]


def trajectories(
    mdp: MDP, policy: Any, horizon: int, *, start: Any = None, first_action: int | None = None
) -> Iterator[Trajectory]:
    """All trajectories of at most `horizon` steps. Their probabilities sum to exactly 1.

    `start` replaces the MDP's start state or distribution, and `first_action` the policy's first choice.
    """
    if not 1 <= horizon <= MAX_HORIZON:
        raise ValueError(f"the horizon is {horizon}, and must be at least 1 and at most {MAX_HORIZON:,}")
    mdp = mdp if start is None else mdp.replace(start=start)
    later = action_probabilities(mdp, policy)
    first = later if first_action is None else action_probabilities(mdp, [first_action] * mdp.n_states)
    _check_count(mdp, first, later, horizon)
    return _walk(mdp, first, later, horizon)


def _walk(mdp: MDP, first: Policy, later: Policy, horizon: int) -> Iterator[Trajectory]:
    open_paths: list[tuple[Fraction, int, tuple[Any, ...]]] = [
        (probability, state, ()) for state, probability in enumerate(mdp.start) if probability
    ][::-1]
    while open_paths:
        so_far, state, steps = open_paths.pop()
        last = len(steps) + 1 == horizon
        for action, chance in enumerate((later if steps else first)[state]):
            for probability, next_state, reward, terminated in mdp.outcomes[state][action] if chance else ():
                path = (*steps, (state, action, reward, next_state, terminated, last and not terminated))
                total = so_far * probability if chance == ONE else so_far * chance * probability
                if terminated or last:
                    yield Trajectory(total, *zip(*path, strict=True))
                else:
                    open_paths.append((total, next_state, path))


def _check_count(mdp: MDP, first: Policy, later: Policy, horizon: int) -> None:
    """Count before listing, so that an impossible request fails at once."""
    paths = {state: 1 for state, probability in enumerate(mdp.start) if probability}
    ended = 0
    for step in range(horizon):
        longer: dict[int, int] = {}
        for state, count in paths.items():
            for row, chance in zip(mdp.outcomes[state], (later if step else first)[state], strict=True):
                for outcome in row if chance else ():
                    if outcome.terminated:
                        ended += count
                    else:
                        longer[outcome.next_state] = longer.get(outcome.next_state, 0) + count
        if ended + sum(longer.values()) > MAX_TRAJECTORIES:
            raise ValueError(f"there are over {MAX_TRAJECTORIES:,} trajectories of {step + 1} steps")
        if not (paths := longer):
            return
