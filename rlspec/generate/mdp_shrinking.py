"""Shrink an MDP on which something fails, along with the policies, values or features that go with it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache, partial
from itertools import permutations, product
from typing import Any, Literal

from rlspec.generate.mdps import Constraints, normalised
from rlspec.mdp import MDP, IllPosed, Outcome, solve
from rlspec.mdp.numbers import ONE, ZERO, exact
from rlspec.mdp.outcomes import Row, expected_reward

DENOMINATORS = (1, 2, 3, 4, 5, 10, 20, 100, 1000, 10**4, 10**6)
_MAX_ACTION_CHOICES = 81
_UNINDEXED = ("free", "distribution")


@dataclass(frozen=True)
class Companion:
    """Numbers indexed by an MDP's states, which must follow as states and actions are removed.

    kind "states": [S, ...], such as values or features. "pairs": [S, A, ...], such as Q values.
    "policy": probabilities [S, A]; "full_support_policy" also keeps them positive. "actions": indices [S].
    "free" numbers and a "distribution" are not indexed by state. `axes` names the axes that may get
    shorter, with None for the others. Companions that share a name lose the same entry.
    """

    value: Any
    kind: Literal["states", "pairs", "policy", "full_support_policy", "actions", "free", "distribution"]
    axes: tuple[str | None, ...] = ()

    def lengths(self) -> dict[str, int]:
        lengths, value = {}, self.value
        for axis in self.axes:
            if axis is not None:
                lengths[axis] = len(value)
            value = value[0]
        return lengths


Companions = Mapping[str, Companion]
Case = tuple[MDP, Companions]


def shrink_mdp(
    mdp: MDP,
    fails: Callable[..., bool],
    companions: Companions | None = None,
    *,
    constraints: Constraints | None = None,
    max_calls: int = 10_000,
) -> tuple[MDP, dict[str, Any]]:
    """A simpler MDP and companion values on which `fails(mdp, **values)` is still true.

    Companions are passed as nested tuples of Fractions. Every MDP tried is well posed and meets
    `constraints`. No single move simplifies the result, unless `max_calls` ran out first.
    """
    best: Case = (mdp, {name: _frozen(companion) for name, companion in (companions or {}).items()})
    tried = set()
    improved = True
    while improved:
        improved = False
        for move in MOVES:
            # After a success, go on from the same position: the earlier candidates have just failed.
            position, candidates, limit = 0, list(move(*best)), complexity(*best)
            while position < len(candidates) and max_calls > 0:
                case = candidates[position]()
                key = (case[0], tuple(case[1].values()))
                position += 1
                if key in tried or complexity(*case) >= limit or not _allowed(case[0], constraints):
                    continue
                tried.add(key)
                max_calls -= 1
                if fails(case[0], **_values(case[1])):
                    best, improved = case, True
                    position, candidates, limit = position - 1, list(move(*best)), complexity(*best)
    return best[0], _values(best[1])


def complexity(mdp: MDP, companions: Companions) -> tuple[int, ...]:
    """What shrinking lowers, most important first."""
    outcomes = [outcome for rows in mdp.outcomes for row in rows for outcome in row]
    numbers = [mdp.gamma, *(p for p in mdp.start if p)]
    numbers += [number for outcome in outcomes for number in (outcome.probability, outcome.reward)]
    entries = [number for companion in companions.values() for _, number in _leaves(companion.value)]
    return (
        mdp.n_states,
        mdp.n_actions,
        len(outcomes),
        len(entries),
        sum(map(_weight, numbers + entries)),
        sum(not outcome.terminated for outcome in outcomes),
        sum(s for s, p in enumerate(mdp.start) if p),
        sum(outcome.next_state for outcome in outcomes),
    )


def _allowed(mdp: MDP, constraints: Constraints | None) -> bool:
    if constraints is not None:
        return constraints.admits(mdp)
    try:
        return mdp.gamma < 1 or bool(solve(mdp))
    except IllPosed:
        return False


# A move lists ways to simplify a case. Each is built only when its turn comes.
Candidates = Iterator[Callable[[], Case]]


def _remove_states(mdp: MDP, companions: Companions) -> Candidates:
    states = range(mdp.n_states)
    size = mdp.n_states // 2
    while size:
        for first in reversed(states[::size]):
            kept = [state for state in states if not first <= state < first + size]
            for terminate in (False, True):
                yield partial(_keep_states, mdp, companions, kept, kept[0], terminate)
        size //= 2


def _merge_states(mdp: MDP, companions: Companions) -> Candidates:
    for removed, heir in permutations(range(mdp.n_states), 2):
        kept = [state for state in range(mdp.n_states) if state != removed]
        yield partial(_keep_states, mdp, companions, kept, heir, False)


def _start_first(mdp: MDP, companions: Companions) -> Candidates:
    order = sorted(range(mdp.n_states), key=lambda state: -mdp.start[state])
    yield partial(_keep_states, mdp, companions, order, 0, False)


def _keep_states(mdp: MDP, companions: Companions, kept: list[int], heir: int, terminate: bool) -> Case:
    """Whatever led to a removed state leads to `heir` instead, and ends there if `terminate`."""
    index = {state: position for position, state in enumerate(kept)}

    def redirected(outcome: Outcome) -> Outcome:
        if outcome.next_state in index:
            return outcome._replace(next_state=index[outcome.next_state])
        return outcome._replace(next_state=index[heir], terminated=outcome.terminated or terminate)

    start = [mdp.start[state] for state in kept]
    start[index[heir]] += 1 - sum(start)
    outcomes = [[list(map(redirected, row)) for row in mdp.outcomes[state]] for state in kept]
    return MDP(outcomes, mdp.gamma, start), {
        name: c if c.kind in _UNINDEXED else replace(c, value=tuple(c.value[state] for state in kept))
        for name, c in companions.items()
    }


def _remove_actions(mdp: MDP, companions: Companions) -> Candidates:
    """One action everywhere, or with an exception in one state: different states need different actions."""
    for action in reversed(range(mdp.n_actions)) if mdp.n_actions > 1 else ():
        yield partial(_without_actions, mdp, companions, [action] * mdp.n_states)
    for action, other in permutations(range(mdp.n_actions), 2):
        for exception in range(mdp.n_states):
            removed = [other if state == exception else action for state in range(mdp.n_states)]
            yield partial(_without_actions, mdp, companions, removed)
    if 1 < mdp.n_actions**mdp.n_states <= _MAX_ACTION_CHOICES:
        for choice in product(range(mdp.n_actions), repeat=mdp.n_states):
            yield partial(_without_actions, mdp, companions, list(choice))


def _without_actions(mdp: MDP, companions: Companions, removed: list[int]) -> Case:
    def narrowed(kind: str, entry: Any, action: int) -> Any:
        if kind == "states":
            return entry
        if kind == "actions":
            return max(0, entry - (entry >= action))
        rest = _without(entry, action)
        if kind == "pairs":
            return rest
        return normalised(rest) if any(rest) else (ONE, *rest[1:])

    return MDP(list(map(_without, mdp.outcomes, removed)), mdp.gamma, mdp.start), {
        name: c
        if c.kind in _UNINDEXED
        else replace(c, value=tuple(narrowed(c.kind, e, a) for e, a in zip(c.value, removed, strict=True)))
        for name, c in companions.items()
    }


def _shorten_axes(mdp: MDP, companions: Companions) -> Candidates:
    def without(value: Any, axes: Sequence[str | None], axis: str, position: int) -> Any:
        if axis not in axes:
            return value
        kept = _without(value, position) if axes[0] == axis else value
        return tuple(without(entry, axes[1:], axis, position) for entry in kept)

    def shortened(axis: str, position: int) -> Case:
        changed = {}
        for name, companion in companions.items():
            value = without(companion.value, companion.axes, axis, position)
            if companion.kind == "distribution":
                value = normalised(value) if any(value) else (ONE, *value[1:])
            changed[name] = replace(companion, value=value)
        return mdp, changed

    lengths = {axis: n for companion in companions.values() for axis, n in companion.lengths().items()}
    for axis, length in lengths.items():
        if length > 1:
            yield from (partial(shortened, axis, position) for position in reversed(range(length)))


def _simplify_rows(mdp: MDP, companions: Companions) -> Candidates:
    for state, rows in enumerate(mdp.outcomes):
        for action, row in enumerate(rows):
            for simpler in _simpler_rows(row):
                yield partial(_with_row, mdp, companions, (state, action), simpler)


def _simpler_rows(row: Row) -> Iterator[Sequence[Outcome]]:
    for probabilities in _simpler_distributions([outcome.probability for outcome in row]):
        yield [outcome._replace(probability=p) for outcome, p in zip(row, probabilities, strict=True)]
    mean = expected_reward(row)
    for reward in (*_simpler_numbers(mean), mean):
        yield [outcome._replace(reward=reward) for outcome in row]
    for position, outcome in enumerate(row):
        changed = [outcome._replace(reward=reward) for reward in _simpler_numbers(outcome.reward) if row[1:]]
        changed += [outcome._replace(terminated=True), outcome._replace(next_state=0)]
        for other in changed:
            if other != outcome:
                yield _with(row, (position,), other)


def _with_row(mdp: MDP, companions: Companions, pair: tuple[int, int], row: Sequence[Outcome]) -> Case:
    return mdp.replace(outcomes=_with(tuple(mdp.outcomes), pair, row)), companions


def _simplify_whole(mdp: MDP, companions: Companions) -> Candidates:
    """Gamma, the start, and all rewards together, since a failure often depends only on their ratios."""

    def changed(field: str, value: Any) -> Case:
        return mdp.replace(**{field: value}), companions

    def rescaled(shift: Fraction, divisor: Fraction) -> Case:
        outcomes = [
            [[o._replace(reward=(o.reward - shift) / divisor) for o in row] for row in rows]
            for rows in mdp.outcomes
        ]
        return changed("outcomes", outcomes)

    for gamma in (ZERO, *(ONE - Fraction(1, d) for d in DENOMINATORS[1:]), *_simpler_numbers(mdp.gamma)):
        if 0 <= gamma <= 1:
            yield partial(changed, "gamma", gamma)
    for start in (*range(min(mdp.n_states, 8)), *_simpler_distributions(mdp.start)):
        yield partial(changed, "start", start)
    for reward in sorted({o.reward for rows in mdp.outcomes for row in rows for o in row} - {ZERO})[:8]:
        yield partial(rescaled, ZERO, Fraction(1, reward.denominator))
        yield partial(rescaled, reward, ONE)
        yield partial(rescaled, ZERO, abs(reward))


def _simplify_companions(mdp: MDP, companions: Companions) -> Candidates:
    def changed(name: str, path: tuple[int, ...], entry: Any) -> Case:
        companion = companions[name]
        return mdp, {**companions, name: replace(companion, value=_with(companion.value, path, entry))}

    for name, companion in companions.items():
        if companion.kind in ("policy", "full_support_policy"):
            for state, probabilities in enumerate(companion.value):
                for simpler in _simpler_distributions(probabilities):
                    if companion.kind == "policy" or all(simpler):
                        yield partial(changed, name, (state,), simpler)
        elif companion.kind == "distribution":
            yield from (partial(changed, name, (), p) for p in _simpler_distributions(companion.value))
        else:
            for path, number in _leaves(companion.value):
                for entry in range(number) if companion.kind == "actions" else _simpler_numbers(number):
                    yield partial(changed, name, path, entry)


MOVES = (
    _remove_states,
    _remove_actions,
    _merge_states,
    _shorten_axes,
    _simplify_rows,
    _simplify_whole,
    _simplify_companions,
    _start_first,
)


@lru_cache(maxsize=1024)
def _simpler_numbers(number: Fraction) -> tuple[Fraction, ...]:
    halved = Fraction(int(number / 2))
    nearby = [Fraction(round(number * d) + step, d) for d in DENOMINATORS for step in (0, -1, 1)]
    simpler = {n for n in (ZERO, ONE, -ONE, -number, halved, *nearby) if _weight(n) < _weight(number)}
    return tuple(sorted(simpler, key=lambda n: (_weight(n), n)))


def _simpler_distributions(probabilities: Sequence[Fraction]) -> list[tuple[Fraction, ...]]:
    """Certain, then with one entry fewer, then uniform, then rounded."""
    support = [i for i, probability in enumerate(probabilities) if probability]
    if len(support) == 1:
        return []
    weights: list[Sequence[Fraction | int]] = [
        [int(i == j) for j in range(len(probabilities))] for i in support
    ]
    weights += [_with(tuple(probabilities), (i,), ZERO) for i in support]
    weights += [[max(round(p * d), int(p > 0)) for p in probabilities] for d in DENOMINATORS]
    return list(dict.fromkeys(map(normalised, weights)))


def _weight(number: Fraction) -> int:
    return 2 * abs(number.numerator) + 4 * number.denominator + (number.numerator < 0)


def _frozen(companion: Companion) -> Companion:
    def frozen(entry: Any) -> Any:
        if isinstance(entry, list | tuple) or getattr(entry, "ndim", 0) > 0:
            return tuple(map(frozen, entry))
        return int(entry) if companion.kind == "actions" else exact(entry)

    return replace(companion, value=frozen(companion.value))


def _values(companions: Companions) -> dict[str, Any]:
    return {name: companion.value for name, companion in companions.items()}


def _leaves(nested: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    if isinstance(nested, tuple):
        for position, member in enumerate(nested):
            yield from _leaves(member, (*path, position))
    else:
        yield path, nested


def _with(nested: Any, path: tuple[int, ...], entry: Any) -> Any:
    if not path:
        return entry
    return (*nested[: path[0]], _with(nested[path[0]], path[1:], entry), *nested[path[0] + 1 :])


def _without(entries: Sequence[Any], position: int) -> tuple[Any, ...]:
    return (*entries[:position], *entries[position + 1 :])
