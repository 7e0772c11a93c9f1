"""Well-posed MDPs and policies, built from a sequence of integer choices.

The choices come from a seeded generator or from Hypothesis. The choice nearest 0 always gives the
simplest result, which is what lets Hypothesis shrink.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

from rlspec.mdp import MDP, Outcome, graph
from rlspec.mdp.model import checked_gamma
from rlspec.mdp.numbers import ONE, ZERO, Number, named_exact
from rlspec.mdp.outcomes import check_size
from rlspec.mdp.policies import Policy

Choose = Callable[[int, int], int]  # an integer between two bounds, both included

GAMMAS = tuple(map(Fraction, ("1/2", "2/3", "3/4", "9/10", "99/100", "1/4", "0", "1")))
RESOLUTIONS = (1, 2, 4, 3, 10, 64)
MAX_BRANCHING = 4


@dataclass(frozen=True)
class Constraints:
    """A space of MDPs. A flag left at None allows both kinds.

    deterministic: every action has one destination; if False, some action has several.
    episodic: every policy terminates; if False, nothing terminates.
    ergodic: nothing terminates, and every policy visits every state for ever.
    random_rewards: some action's reward varies. None means False in deterministic MDPs.
    gamma: one discount or a range. Discount 1 is built only with episodic MDPs.
    """

    min_states: int = 1
    max_states: int = 5
    min_actions: int = 1
    max_actions: int = 3
    deterministic: bool | None = None
    episodic: bool | None = None
    ergodic: bool = False
    random_rewards: bool | None = None
    reward_range: tuple[Number, Number] = (-4, 4)
    gamma: Number | tuple[Number, Number] = (0, "99/100")

    def __post_init__(self) -> None:
        check_size(self.max_states, self.max_actions)
        (low, high), (least_gamma, most_gamma) = self.reward_bounds, self.gamma_bounds
        conflicts = {
            "need 1 <= min_states <= max_states": not 1 <= self.min_states <= self.max_states,
            "need 1 <= min_actions <= max_actions": not 1 <= self.min_actions <= self.max_actions,
            "a range runs from low to high": low > high or least_gamma > most_gamma,
            "an ergodic MDP cannot be episodic": self.ergodic and self.episodic,
            "gamma = 1 needs an episodic MDP": least_gamma == 1 and self.continuing,
            "random rewards need a reward_range wider than a point": self.random_rewards and low == high,
            "a stochastic MDP that never terminates needs 2 states": self.fewest_states > self.max_states,
        }
        for message, conflict in conflicts.items():
            if conflict:
                raise ValueError(f"no MDP meets these constraints: {message}")

    @classmethod
    def of(cls, **constraints: Any) -> "Constraints":
        """Like the constructor, but a minimum size given alone raises the default maximum to meet it."""
        return cls(
            **{
                "max_states": max(cls.max_states, constraints.get("min_states", 1)),
                "max_actions": max(cls.max_actions, constraints.get("min_actions", 1)),
                **constraints,
            }
        )

    @property
    def continuing(self) -> bool:
        return self.ergodic or self.episodic is False

    @property
    def fewest_states(self) -> int:
        return max(self.min_states, 2 if self.continuing and self.deterministic is False else 1)

    @property
    def wants_random_rewards(self) -> bool | None:
        return False if self.deterministic and self.random_rewards is None else self.random_rewards

    @cached_property
    def reward_bounds(self) -> tuple[Fraction, Fraction]:
        low, high = self.reward_range
        return named_exact(low, "reward_range"), named_exact(high, "reward_range")

    @cached_property
    def gamma_bounds(self) -> tuple[Fraction, Fraction]:
        low, high = self.gamma if isinstance(self.gamma, tuple | list) else (self.gamma, self.gamma)
        return checked_gamma(low), checked_gamma(high)

    @cached_property
    def gammas(self) -> list[Fraction]:
        """The discounts that are built."""
        least, most = self.gamma_bounds
        inside = [g for g in dict.fromkeys((*GAMMAS, least, most)) if least <= g <= most]
        return [g for g in inside if g < 1 or not self.continuing]

    def admits(self, mdp: MDP) -> bool:
        (low, high), (least_gamma, most_gamma) = self.reward_bounds, self.gamma_bounds
        return (
            self.min_states <= mdp.n_states <= self.max_states
            and self.min_actions <= mdp.n_actions <= self.max_actions
            and least_gamma <= mdp.gamma <= most_gamma
            and all(low <= o.reward <= high for rows in mdp.outcomes for row in rows for o in row)
            and (self.deterministic is None or self.deterministic == graph.is_deterministic(mdp))
            and (
                self.wants_random_rewards is None
                or self.wants_random_rewards == graph.has_random_rewards(mdp)
            )
            and (not self.continuing or graph.is_continuing(mdp))
            and (not (self.episodic or mdp.gamma == 1) or graph.is_episodic(mdp))
            and (not self.ergodic or graph.is_ergodic(mdp))
        )


@dataclass(frozen=True)
class Structure:
    """The few choices that fix the character of an MDP. Numbers are multiples of about 1 / resolution.

    A next state is chosen by position in `targets`, which lists every state at least once, in order.
    """

    targets: Sequence[int]
    n_actions: int
    gamma: Fraction
    branching: int
    resolution: int
    may_terminate: bool
    episodic: bool
    random_rewards: bool
    random_start: bool

    @property
    def n_states(self) -> int:
        return self.targets[-1] + 1


def random_mdp(seed: int, constraints: Constraints | None = None) -> MDP:
    constraints, choose = constraints or Constraints(), random.Random(seed).randint
    n_states = choose(constraints.fewest_states, constraints.max_states)
    n_actions = choose(constraints.min_actions, constraints.max_actions)
    structure = choose_structure(choose, range(n_states), n_actions, constraints)
    return build_mdp(lambda *_: choose, structure, constraints)


def random_policy(
    seed: int, mdp: MDP, *, deterministic: bool | None = None, full_support: bool = False
) -> Policy:
    return build_policy(random.Random(seed).randint, mdp, deterministic, full_support)


def choose_structure(
    choose: Choose, targets: Sequence[int], n_actions: int, constraints: Constraints
) -> Structure:
    gamma = _one_of(choose, constraints.gammas)
    stochastic = constraints.deterministic is False
    branching = 1 if constraints.deterministic else choose(1 + stochastic, MAX_BRANCHING)
    resolution = _one_of(choose, RESOLUTIONS)
    ending = 0 if constraints.continuing else 2 if constraints.episodic or gamma == 1 else choose(0, 2)
    random_rewards = constraints.wants_random_rewards
    if random_rewards is None:
        random_rewards = choose(0, 3) == 3 and len(set(constraints.reward_bounds)) == 2
    return Structure(
        targets,
        n_actions,
        gamma,
        branching,
        resolution,
        may_terminate=ending > 0 or (stochastic and targets[-1] == 0),
        episodic=ending == 2,
        random_rewards=random_rewards,
        random_start=not constraints.deterministic and choose(0, 3) == 3,
    )


def build_mdp(chooser: Callable[[int, int], Choose], structure: Structure, constraints: Constraints) -> MDP:
    """`chooser(state, action)` makes the choices for that pair."""
    bounds, actions = constraints.reward_bounds, range(structure.n_actions)
    outcomes = [
        [_row(chooser(state, action), structure, constraints, bounds, state, action) for action in actions]
        for state in range(structure.n_states)
    ]
    if not structure.random_start:
        return MDP(outcomes, structure.gamma)
    return MDP(outcomes, structure.gamma, _shares(chooser(0, 0), structure.n_states, structure.resolution))


def build_policy(choose: Choose, mdp: MDP, deterministic: bool | None, full_support: bool) -> Policy:
    """Probabilities [S][A]. With `deterministic` False, some state mixes actions if it has several."""
    if deterministic and full_support and mdp.n_actions > 1:
        raise ValueError("a deterministic policy over several actions cannot have full support")
    n_actions = mdp.n_actions
    most = 1 if deterministic or (deterministic is None and not choose(0, 2)) else n_actions
    resolution = _one_of(choose, RESOLUTIONS)
    rows = []
    for state in range(mdp.n_states):
        fewest = min(2, n_actions) if deterministic is False and state == 0 else 1
        size = n_actions if full_support else choose(fewest, most)
        actions = list(range(n_actions))
        support = [actions.pop(choose(0, len(actions) - 1)) for _ in range(size)]
        shares = dict(zip(support, _shares(choose, size, resolution), strict=True))
        rows.append(tuple(shares.get(action, ZERO) for action in range(n_actions)))
    return tuple(rows)


def _row(
    choose: Choose,
    structure: Structure,
    constraints: Constraints,
    bounds: tuple[Fraction, Fraction],
    state: int,
    action: int,
) -> list[Outcome]:
    # The first pair is where an MDP that must be stochastic, or have random rewards, is sure to show it.
    is_first = state == action == 0
    destinations = _destinations(choose, structure, constraints, state, is_first)
    rewards = [_reward(choose, bounds, structure.resolution)] * len(destinations)
    if structure.random_rewards and (is_first or choose(0, 1)):
        if len(destinations) == 1 or choose(0, 1):
            destinations.append(destinations[0])
        rewards = [_reward(choose, bounds, structure.resolution) for _ in destinations]
        if len(set(rewards)) == 1:
            rewards[-1] = bounds[rewards[0] != bounds[1]]
    probabilities = _shares(choose, len(destinations), structure.resolution)
    return [
        Outcome(probability, next_state, reward, terminated)
        for probability, (next_state, terminated), reward in zip(
            probabilities, destinations, rewards, strict=True
        )
    ]


def _destinations(
    choose: Choose, structure: Structure, constraints: Constraints, state: int, is_first: bool
) -> list[tuple[int, bool]]:
    """Distinct (next_state, terminated). The first of them is what makes the MDP ergodic or episodic."""
    n_states = structure.n_states

    def anywhere() -> tuple[int, bool]:
        return _one_of(choose, structure.targets), structure.may_terminate and choose(0, 3) == 3

    first = anywhere()
    if constraints.ergodic:
        first = ((state + 1) % n_states, False)
    elif structure.episodic and first[0] <= state:
        first = (first[0], True)
    destinations = dict.fromkeys([first, *(anywhere() for _ in range(choose(0, structure.branching - 1)))])
    if is_first and constraints.deterministic is False and len(destinations) == 1:
        destinations[((first[0] + 1) % n_states, False) if n_states > 1 else (0, not first[1])] = None
    return list(destinations)


def _reward(choose: Choose, bounds: tuple[Fraction, Fraction], resolution: int) -> Fraction:
    low, high = bounds
    first = -(-low.numerator * resolution // low.denominator)
    last = high.numerator * resolution // high.denominator
    if first < last:
        return Fraction(choose(first, last), resolution)
    return low + (high - low) * Fraction(choose(0, resolution), resolution)


def _shares(choose: Choose, count: int, resolution: int) -> Sequence[Fraction]:
    """`count` positive probabilities."""
    return (ONE,) if count == 1 else normalised([choose(1, resolution) for _ in range(count)])


def normalised(weights: Sequence[Fraction | int]) -> tuple[Fraction, ...]:
    total = sum(weights)
    return tuple(Fraction(weight, total) for weight in weights)


def _one_of[Item](choose: Choose, items: Sequence[Item]) -> Item:
    return items[choose(0, len(items) - 1)]
