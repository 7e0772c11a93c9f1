"""Named MDPs from the literature."""

from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from rlspec.mdp.arrays import from_columns
from rlspec.mdp.model import MDP
from rlspec.mdp.numbers import ONE, ZERO, Number, exact, named_exact
from rlspec.mdp.outcomes import Outcome, Outcomes, check_size

# In clockwise order, as (rows down, columns right).
DIRECTIONS = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
CELLS = {"S": "start", ".": "free", "F": "free", "#": "wall", "G": "goal", "H": "hole", "C": "cliff"}
TERMINAL_CELLS = "#GH"
MAX_FAMILY_STATES = 1_000_000


def chain(n_states: int = 5, *, slip: Number = "1/5", gamma: Number = "19/20") -> MDP:
    """Forward pays 10 in the last state. Back pays 2 and returns to state 0. A slip swaps the two."""
    _check_states(n_states, fewest=1)
    swapped, states = _probability(slip, "slip"), np.arange(n_states)[:, None, None]
    # [S,A,2]: each action's way forward, and its way back.
    goes_back, last = np.zeros((n_states, 2, 1), bool) | [False, True], n_states - 1
    next_states = np.where(goes_back, 0, np.minimum(states + 1, last))
    odds = _column([1 - swapped, swapped], goes_back ^ np.array([[0], [1]]))
    outcomes = _continuing(odds, next_states, np.where(goes_back, 2, 10 * (states == last)))
    return MDP(outcomes, gamma, action_names=("forward", "back"))


def riverswim(n_states: int = 6, *, gamma: Number = "19/20") -> MDP:
    """Left always works, and pays 1/200 in the first state. Right is upstream, and pays 1 in the last."""
    _check_states(n_states, fewest=2)
    # [S,A,3]: a step left, none, or a step right.
    twentieths, paid = np.tile([[20, 0, 0], [1, 12, 7]], (n_states, 1, 1)), np.zeros((n_states, 2, 3), int)
    twentieths[0, 1], twentieths[-1, 1], paid[0, 0], paid[-1, 1] = (0, 8, 12), (8, 12, 0), 1, 200
    next_states = np.maximum(np.indices(paid.shape)[0] + [-1, 0, 1], 0)
    return MDP(_continuing(twentieths / 20, next_states, paid / 200), gamma, action_names=("left", "right"))


def gridworld(
    layout: str | Sequence[str] = "S... .#.H ...G",
    *,
    slip: Number = "1/5",
    step_reward: Number = 0,
    goal_reward: Number = 1,
    hole_reward: Number = 0,
    cliff_reward: Number = -100,
    gamma: Number = "19/20",
) -> MDP:
    """A grid whose rows are separated by white space. State row * width + column is that cell.

    S start, . or F free, # wall, G goal, H hole, C cliff. A move pays the reward of the cell that it
    enters. G and H terminate, and C returns to a start. A slip goes to either side, evenly.
    """
    rows = _checked_layout(layout)
    cells = np.array(list("".join(rows)))
    states, starts = np.arange(len(cells)), np.flatnonzero(cells == "S")
    share, sideways = Fraction(1, len(starts)), _probability(slip, "slip") / 2
    named = {"G": goal_reward, "H": hole_reward, "C": cliff_reward}
    rewards = [named_exact(named.get(c, step_reward), f"reward of a {CELLS[c]} cell") for c in CELLS]
    turns = {turn: p for turn, p in ((0, 1 - 2 * sideways), (-1, sideways), (1, sideways)) if p}
    odds = [*turns.values(), *(p * share for p in turns.values()), ONE]
    kinds, is_terminal = (cells[:, None] == list(CELLS)).argmax(axis=1), np.isin(cells, list(TERMINAL_CELLS))

    # A move [S,A,turn] has one outcome, or one for each start if it falls. Terminal cells keep one move.
    directions = [[(action + turn) % 4 for turn in turns] for action in range(4)]
    entered = _neighbours(cells.reshape(len(rows), -1))[:, directions]
    entered[is_terminal] = states[is_terminal, None, None]
    counts = np.where(cells[entered] == "C", len(starts), 1)
    counts[is_terminal, :, 1:] = 0
    check_size(len(cells), 4, int(counts.sum()))
    moves = np.repeat(np.arange(counts.size), counts.ravel())
    entered, stays = entered.ravel()[moves], is_terminal[moves // (4 * len(turns))]
    falls, next_states = cells[entered] == "C", entered.copy()
    next_states[falls] = np.resize(starts, falls.sum())
    columns = (
        _column(odds, np.where(stays, -1, moves % len(turns) + len(turns) * falls)),
        next_states,
        _column([*rewards, ZERO], np.where(stays, -1, kinds[entered])),
        is_terminal[entered],
    )
    outcomes = from_columns(4, np.r_[0, counts.sum(axis=2).cumsum()], columns)
    start = starts[0] if len(starts) == 1 else [share if cell == "S" else ZERO for cell in "".join(rows)]
    return MDP(outcomes, gamma, start, action_names=list(DIRECTIONS), layout=rows)


def cliff(height: int = 4, width: int = 12, *, slip: Number = 0, gamma: Number = 1) -> MDP:
    """Each step costs 1. A cliff between the start and the goal costs 100 and returns to the start."""
    if height < 2 or width < 2:
        raise ValueError(f"a cliff needs a height and a width of at least 2, not {height} and {width}")
    _check_states(height * width, fewest=4)
    layout = ["." * width] * (height - 1) + ["S" + "C" * (width - 2) + "G"]
    return gridworld(layout, slip=slip, step_reward=-1, goal_reward=-1, gamma=gamma)


def garnet(
    n_states: int = 10, n_actions: int = 3, branching: int = 3, *, seed: int = 0, gamma: Number = "19/20"
) -> MDP:
    """Each action leads to `branching` random states, by random cuts of [0, 1]. Rewards are uniform in it."""
    check_size(n_states, n_actions, n_states * n_actions * branching)
    if not 1 <= branching <= n_states:
        raise ValueError(f"branching is {branching}, and must be from 1 to n_states = {n_states}")
    generator, pairs = np.random.default_rng(seed), n_states * n_actions
    resolution = 10 ** (len(str(branching)) + 1)
    next_states = _subsets(generator, pairs, n_states, branching).ravel()
    cuts = 1 + _subsets(generator, pairs, resolution - 1, branching - 1)
    probabilities = np.diff(cuts, prepend=0, append=resolution).ravel() / resolution
    rewards = np.repeat(generator.integers(101, size=pairs) / 100, branching)
    columns = (probabilities, next_states, rewards, np.zeros(len(rewards), bool))
    return MDP(from_columns(n_actions, np.arange(pairs + 1) * branching, columns), gamma)


def baird(n_states: int = 7, *, gamma: Number = "99/100") -> MDP:
    """Baird's star. Solid leads to the last state, dashed to any other, and nothing pays."""
    _check_states(n_states, fewest=2, most=1000)
    hub = n_states - 1
    rows = [[Outcome(Fraction(1, hub), state, ZERO) for state in range(hub)], [Outcome(ONE, hub, ZERO)]]
    return MDP([rows] * n_states, gamma, [Fraction(1, n_states)] * n_states, action_names=("dashed", "solid"))


def baird_features(n_states: int = 7) -> list[list[int]]:
    """The features [S, S + 1] with which off-policy linear TD diverges on `baird`."""
    own = [2] * (n_states - 1) + [1]
    return [[own[s] * (i == s) for i in range(n_states)] + [3 - own[s]] for s in range(n_states)]


FAMILIES: dict[str, Callable[..., MDP]] = {
    family.__name__: family for family in (baird, chain, cliff, garnet, gridworld, riverswim)
}


def _checked_layout(layout: str | Sequence[str]) -> list[str]:
    rows = layout.split() if isinstance(layout, str) else list(layout)
    for number, row in enumerate(rows, 1):
        if unknown := sorted(set(row) - set(CELLS)):
            legend = ", ".join(f"{cell} {meaning}" for cell, meaning in CELLS.items())
            raise ValueError(f"row {number} of the layout has {unknown[0]!r}, and the cells are: {legend}")
        if len(row) != len(rows[0]):
            raise ValueError(f"row {number} of the layout has {len(row)} cells, and row 1 has {len(rows[0])}")
    if not any("S" in row for row in rows):
        raise ValueError("the layout has no start, S")
    if len(rows[0]) == 1 and isinstance(layout, str) and len(layout.strip().splitlines()) < len(rows):
        raise ValueError("white space separates the rows of a layout, so its cells must not be spaced")
    _check_states(len(rows) * len(rows[0]), fewest=1)
    return rows


def _continuing(probabilities: np.ndarray, next_states: np.ndarray, rewards: np.ndarray) -> Outcomes:
    """From arrays [S,A,K], less the impossible outcomes."""
    possible = probabilities > 0
    columns = [column[possible] for column in (probabilities, next_states, rewards, ~possible)]
    return from_columns(possible.shape[1], np.r_[0, possible.sum(axis=2).cumsum()], columns)


def _neighbours(grid: np.ndarray) -> np.ndarray:
    """The state [S,4] that a step in each direction reaches. Walls and edges leave it where it is."""
    states = np.arange(grid.size).reshape(grid.shape)
    free = np.pad(np.where(grid == "#", -1, states), 1, constant_values=-1)
    steps = [np.roll(free, (-down, -right), (0, 1))[1:-1, 1:-1] for down, right in DIRECTIONS.values()]
    return np.stack([np.where(step < 0, states, step).ravel() for step in steps], axis=1)


def _column(numbers: list[Fraction], picks: np.ndarray) -> np.ndarray:
    """`numbers[picks]`, in float64 if they are so simple that it reads back as they are."""
    simple = all(n.denominator <= 10**6 and abs(n) < 10**9 and exact(float(n)) == n for n in numbers)
    return np.asarray(np.array(numbers, np.float64 if simple else object)[picks])


def _subsets(generator: np.random.Generator, count: int, population: int, size: int) -> np.ndarray:
    """`count` sorted uniform samples without replacement, by Floyd's algorithm."""
    # Across all samples at once it is quadratic in their size.
    if size > 100:
        return np.sort([generator.choice(population, size, replace=False) for _ in range(count)])
    chosen = np.empty((count, size), np.int64)
    for taken, largest in enumerate(range(population - size, population)):
        drawn = generator.integers(largest + 1, size=count)
        chosen[:, taken] = np.where((chosen[:, :taken] == drawn[:, None]).any(axis=1), largest, drawn)
    return np.sort(chosen)


def _check_states(n_states: int, fewest: int, most: int = MAX_FAMILY_STATES) -> None:
    if not fewest <= n_states <= most:
        raise ValueError(f"this family has from {fewest} to {most:,} states, not {n_states:,}")


def _probability(value: Number, name: str) -> Fraction:
    probability = named_exact(value, name)
    if not 0 <= probability <= 1:
        raise ValueError(f"{name} is {value}, and must lie between 0 and 1")
    return probability
