"""Random cases that lean toward the corners where claims break, and the small changes that climbing makes."""

import random
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from rlspec.generate.mdps import Constraints, build_mdp, choose_structure
from rlspec.mdp import MDP, Outcome, solve
from rlspec.mdp.numbers import ONE, ZERO
from rlspec.mdp.outcomes import CheckedOutcomes, checked_row
from rlspec.search.claims import Case, Claim
from rlspec.search.numbers import TINY, draw_number, nudge_distribution, nudge_number

Change = Callable[[random.Random, MDP, Constraints], MDP]
Rows = dict[tuple[int, int], Sequence[Outcome]]


def random_case(rng: random.Random, claim: Claim, space: Constraints, max_size: int) -> Case:
    """An MDP of the largest size in `space`, with the claim's other inputs."""
    structure = choose_structure(rng.randint, range(space.max_states), space.max_actions, space)
    mdp = build_mdp(lambda *_: rng.randint, structure, space)
    if claim.mdp_parameter:
        for chance, change in CORNERS:
            if rng.random() < chance:
                mdp = _tried(change, rng, mdp, space)
    sizes = {axis: max(rng.choices(lengths, k=2)) for axis, lengths in claim.free_axes(max_size).items()}
    sizes |= {"S": mdp.n_states, "A": mdp.n_actions}
    return Case(mdp, {name: input.draw(rng, sizes) for name, input in claim.inputs.items()})


def neighbour(rng: random.Random, claim: Claim, case: Case, space: Constraints) -> Case:
    if claim.inputs and (not claim.mdp_parameter or rng.random() < 0.4):
        name = rng.choice(list(claim.inputs))
        return Case(case.mdp, {**case.values, name: claim.inputs[name].nudge(rng, case.values[name])})
    return Case(_tried(rng.choice(STEPS), rng, case.mdp, space), case.values)


def with_rows(mdp: MDP, changed: Mapping[tuple[int, int], Sequence[Outcome]]) -> MDP:
    outcomes = CheckedOutcomes(
        tuple(
            checked_row(changed[s, a], s, a, mdp.n_states) if (s, a) in changed else row
            for a, row in enumerate(rows)
        )
        for s, rows in enumerate(mdp.outcomes)
    )
    return MDP(outcomes, mdp.gamma, mdp.start)


def _tried(change: Change, rng: random.Random, mdp: MDP, space: Constraints) -> MDP:
    changed = change(rng, mdp, space)
    return changed if space.admits(changed) else mdp


def _pair(rng: random.Random, mdp: MDP) -> tuple[int, int]:
    return rng.randrange(mdp.n_states), rng.randrange(mdp.n_actions)


def rows_of(mdp: MDP) -> Rows:
    return {(s, a): row for s, rows in enumerate(mdp.outcomes) for a, row in enumerate(rows)}


def _anywhere(rng: random.Random, mdp: MDP, space: Constraints, outcome: Outcome) -> Outcome:
    ends = not space.continuing and rng.random() < 0.25
    return outcome._replace(next_state=rng.randrange(mdp.n_states), terminated=ends)


def _chain(rng: random.Random, mdp: MDP, space: Constraints) -> MDP:
    """One action in each state leads on to the next, and the others do not, so that every state matters."""
    rows, last = rows_of(mdp), mdp.n_states - 1
    forward = [rng.randrange(mdp.n_actions) for _ in mdp.outcomes]
    for (s, a), row in rows.items():
        if a != forward[s]:
            rows[s, a] = [o._replace(next_state=min(o.next_state, s)) for o in row]
        elif s < last:
            rows[s, a] = [Outcome(ONE, s + 1, row[0].reward)]
    return with_rows(mdp, rows).replace(start=0)


def _themed_rewards(rng: random.Random, mdp: MDP, space: Constraints) -> MDP:
    """Rewards of one sign, of very few values, all at their bounds, or all very small."""
    low, high = space.reward_bounds
    one, other, tiny = draw_number(rng, low, high, 1), draw_number(rng, low, high, 0), rng.choice(TINY)
    themes: list[Callable[[Fraction], Fraction]] = [
        abs,
        lambda r: -abs(r),
        lambda r: one if r > 0 else other,
        lambda r: one,
        lambda r: high if r > 0 else low,
        lambda r: r * tiny,
        lambda r: min(-abs(r), -ONE),
        lambda r: max(abs(r), ONE),
    ]
    theme = rng.choice(themes)
    rows = rows_of(mdp).items()
    return with_rows(mdp, {pair: [o._replace(reward=theme(o.reward)) for o in row] for pair, row in rows})


def _sparse_rewards(rng: random.Random, mdp: MDP, space: Constraints) -> MDP:
    kept = {
        (mdp.n_states - 1, rng.randrange(mdp.n_actions)),
        *(_pair(rng, mdp) for _ in range(rng.randrange(3))),
    }
    rows = {pair: row for pair, row in rows_of(mdp).items() if pair not in kept}
    return with_rows(mdp, {pair: [o._replace(reward=ZERO) for o in row] for pair, row in rows.items()})


def _any_gamma(rng: random.Random, mdp: MDP, space: Constraints) -> MDP:
    least, most = space.gamma_bounds
    tiny = rng.choice(TINY)
    choices = (
        least,
        most,
        most,
        least + tiny,
        1 - tiny,
        draw_number(rng, least, most, rng.choice((20, 100))),
    )
    return mdp.replace(gamma=min(max(rng.choice(choices), least), most))


def _rare_outcome(rng: random.Random, mdp: MDP, space: Constraints) -> MDP:
    (s, a), chance = _pair(rng, mdp), rng.choice(TINY)
    row = mdp.outcomes[s][a]
    rare = _anywhere(rng, mdp, space, row[0]._replace(probability=chance))
    if space.wants_random_rewards is not False and rng.random() < 0.5:
        rare = rare._replace(reward=rng.choice(space.reward_bounds))
    return with_rows(
        mdp, {(s, a): [*(o._replace(probability=o.probability * (1 - chance)) for o in row), rare]}
    )


def _copied_row(rng: random.Random, mdp: MDP, space: Constraints) -> MDP:
    s, a = _pair(rng, mdp)
    return with_rows(mdp, {(s, a): rng.choice(mdp.outcomes[rng.choice((s, rng.randrange(mdp.n_states)))])})


def _copied_state(rng: random.Random, mdp: MDP, space: Constraints) -> MDP:
    state = rng.randrange(mdp.n_states)
    return with_rows(mdp, {(state, a): row for a, row in enumerate(rng.choice(mdp.outcomes))})


def _tie(rng: random.Random, mdp: MDP, space: Constraints) -> MDP:
    """Raise worse actions to the best one's value, or to just under it. Any bias then changes the policy."""
    if mdp.n_actions == 1:
        return mdp
    solution, gap, (low, high) = solve(mdp), rng.choice((ZERO, ZERO, ZERO, *TINY)), space.reward_bounds
    rows: Rows = {}
    for (s, a), row in rows_of(mdp).items():
        shortfall = solution.values[s] - solution.q_values[s][a]
        raised = [o._replace(reward=o.reward + shortfall - gap) for o in row]
        if shortfall and rng.random() < 0.7 and all(low <= o.reward <= high for o in raised):
            rows[s, a] = raised
    return with_rows(mdp, rows)


def _nudged_reward(rng: random.Random, mdp: MDP, space: Constraints) -> MDP:
    s, a = _pair(rng, mdp)
    old = rng.choice(mdp.outcomes[s][a]).reward
    new = nudge_number(rng, old, *space.reward_bounds)
    return with_rows(
        mdp, {(s, a): [o._replace(reward=new) if o.reward == old else o for o in mdp.outcomes[s][a]]}
    )


def _nudged_odds(rng: random.Random, mdp: MDP, space: Constraints) -> MDP:
    s, a = _pair(rng, mdp)
    row = mdp.outcomes[s][a]
    odds = nudge_distribution(rng, [o.probability for o in row])
    return with_rows(mdp, {(s, a): [o._replace(probability=p) for o, p in zip(row, odds, strict=True)]})


def _nudged_gamma(rng: random.Random, mdp: MDP, space: Constraints) -> MDP:
    return mdp.replace(gamma=nudge_number(rng, mdp.gamma, *space.gamma_bounds))


def _redirected(rng: random.Random, mdp: MDP, space: Constraints) -> MDP:
    s, a = _pair(rng, mdp)
    row = list(mdp.outcomes[s][a])
    moved = _anywhere(rng, mdp, space, row.pop(rng.randrange(len(row))))
    return with_rows(mdp, {(s, a): rng.choice(([*row, moved], [moved._replace(probability=ONE)]))})


CORNERS: tuple[tuple[float, Change], ...] = (
    (0.2, _chain),
    (0.25, _themed_rewards),
    (0.15, _sparse_rewards),
    (0.35, _any_gamma),
    (0.2, _rare_outcome),
    (0.06, _copied_row),
    (0.04, _copied_state),
    (0.2, _tie),
)
STEPS: tuple[Change, ...] = (
    *[_nudged_reward] * 5,
    *[_nudged_odds, _nudged_gamma, _redirected] * 2,
    _any_gamma,
    _rare_outcome,
    _copied_row,
)
