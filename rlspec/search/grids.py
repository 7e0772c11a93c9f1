"""Small spaces of MDPs that can be listed in full, up to relabelling."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, combinations_with_replacement, islice, permutations, product
from typing import Any

from rlspec.generate.mdps import Constraints
from rlspec.mdp import MDP
from rlspec.mdp.numbers import ONE, brief
from rlspec.mdp.outcomes import CheckedOutcomes, checked_row
from rlspec.search.claims import Case, Claim
from rlspec.search.inputs import Sizes
from rlspec.search.numbers import simple_numbers

END = -1
# An action is one or two equally likely (next state or END, position of the reward).
Action = tuple[tuple[int, int], ...]
Table = tuple[tuple[Action, ...], ...]


@dataclass(frozen=True)
class Grid:
    """Every MDP of one size that starts in state 0 and has simple numbers, with every simple input.

    An action has one outcome or, with `coins`, up to two that are equally likely.
    """

    n_states: int
    n_actions: int
    coins: bool
    gammas: tuple[Fraction, ...]
    constraints: Constraints
    lengths: Sizes

    @property
    def rewards(self) -> list[Fraction]:
        return simple_numbers(*self.constraints.reward_bounds)

    @property
    def sizes(self) -> Sizes:
        return {"S": self.n_states, "A": self.n_actions, **self.lengths}

    def _actions(self) -> list[Action]:
        targets = [*[END] * (not self.constraints.continuing), *range(self.n_states)]
        outcomes = list(product(targets, range(len(self.rewards))))
        return [*((outcome,) for outcome in outcomes), *(combinations(outcomes, 2) if self.coins else ())]

    def count(self, claim: Claim) -> int:
        """How many positions `cases` has. It passes over relabellings and MDPs that are ruled out."""
        tables = math.comb(len(self._actions()) + self.n_actions - 1, self.n_actions) ** self.n_states
        inputs = math.prod(input.count_simple(self.sizes) for input in claim.inputs.values())
        return int(tables * len(self.gammas) * inputs)

    def cases(self, claim: Claim, first: int, last: int) -> Iterator[Case]:
        states = list(combinations_with_replacement(sorted(self._actions()), self.n_actions))
        inputs = [input.simple(self.sizes) for input in claim.inputs.values()]
        rewards, built, mdp = self.rewards, None, None
        factors: list[Sequence[Any]] = [*[states] * self.n_states, self.gammas, *inputs]
        for choice in islice(product(*factors), first, last):
            table, gamma = choice[: self.n_states], choice[self.n_states]
            if built != (table, gamma):
                built, mdp = (table, gamma), self._mdp(table, gamma, rewards)
            if mdp is not None:
                yield Case(mdp, dict(zip(claim.inputs, choice[self.n_states + 1 :], strict=True)))

    def _mdp(self, table: Table, gamma: Fraction, rewards: Sequence[Fraction]) -> MDP | None:
        if not is_first_labelling(table):
            return None
        outcomes = CheckedOutcomes(
            tuple(
                checked_row(
                    [(ONE / len(action), s if to == END else to, rewards[r], to == END) for to, r in action],
                    s,
                    a,
                    self.n_states,
                )
                for a, action in enumerate(actions)
            )
            for s, actions in enumerate(table)
        )
        mdp = MDP(outcomes, gamma)
        return mdp if self.constraints.admits(mdp) else None

    def describe(self, claim: Claim) -> str:
        parts = []
        if claim.mdp_parameter:
            parts += [
                size_text(self.n_states, self.n_actions),
                "certain or 50:50 outcomes" if self.coins else "certain outcomes",
                f"rewards {_listed(self.rewards)}",
                f"gamma {_listed(self.gammas)}",
            ]
        parts += [f"{axis} = {length}" for axis, length in self.lengths.items()]
        return ", ".join(parts + [f"simple {' and '.join(claim.inputs)}"] * bool(claim.inputs))


def is_first_labelling(table: Table) -> bool:
    """Whether no renaming of the states after 0, with each state's actions sorted again, comes earlier."""
    for order in islice(permutations(range(1, len(table))), 1, None):
        name = {END: END, 0: 0} | {old: new for new, old in enumerate(order, 1)}
        renamed = tuple(
            tuple(sorted(tuple(sorted((name[to], r) for to, r in action)) for action in table[old]))
            for old in (0, *order)
        )
        if renamed < table:
            return False
    return True


def affordable_grids(claim: Claim, constraints: Constraints, max_size: int, budget: int) -> list[Grid]:
    """For each size, the richest grid that fits, with the cheapest sizes served first."""
    least, most = constraints.gamma_bounds
    usual = [g for g in map(Fraction, ("1/2", "9/10", "0")) if least <= g <= most] or [least, most]
    gammas = tuple(g for g in dict.fromkeys(usual) if g < 1 or not constraints.continuing)
    axes = claim.free_axes(max_size)
    shapes = {tuple(min(max(n, r.start), r[-1]) for r in axes.values()): None for n in range(1, 5)}
    kinds = [(False, gammas[:1]), (False, gammas)]
    if claim.mdp_parameter and (not constraints.deterministic or constraints.random_rewards):
        kinds.append((True, gammas))
    ladders = [
        [Grid(s, a, coins, some, constraints, dict(zip(axes, shape, strict=True))) for coins, some in kinds]
        for s in range(constraints.fewest_states, min(constraints.max_states, 4) + 1)
        for a in range(constraints.min_actions, min(constraints.max_actions, 4) + 1)
        for shape in shapes
    ]
    offers = [(grid.count(claim), rung, grid) for rung, grids in enumerate(ladders) for grid in grids]
    chosen: dict[int, tuple[int, Grid]] = {}
    for count, rung, grid in sorted(offers, key=lambda offer: offer[0]):
        if (extra := count - (chosen[rung][0] if rung in chosen else 0)) <= budget:
            chosen[rung], budget = (count, grid), budget - extra
    return [chosen[rung][1] for rung in sorted(chosen)]


def size_text(n_states: int, n_actions: int) -> str:
    return f"{n_states} state{'s' * (n_states > 1)} and {n_actions} action{'s' * (n_actions > 1)}"


def _listed(numbers: Sequence[Fraction]) -> str:
    return "{" + ", ".join(map(brief, sorted(numbers))) + "}"
