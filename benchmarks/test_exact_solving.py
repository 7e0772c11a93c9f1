"""Exact solving beside the same algorithm on Fractions."""

from fractions import Fraction

import pytest

from rlspec.mdp import families, solve


def fraction_policy_iteration(mdp):
    """Howard's policy iteration with Gaussian elimination, from the same first policy as `solve`."""

    def q_values(values):
        return [
            [sum(p * (reward + mdp.gamma * values[to]) for p, to, reward, _ in row) for row in rows]
            for rows in mdp.outcomes
        ]

    policy = [q.index(max(q)) for q in q_values([0] * mdp.n_states)]
    while True:
        values = fraction_policy_values(mdp, policy)
        improved = [
            a if q[a] == max(q) else q.index(max(q)) for q, a in zip(q_values(values), policy, strict=True)
        ]
        if improved == policy:
            return tuple(values)
        policy = improved


def fraction_policy_values(mdp, policy):
    size = mdp.n_states
    system = [[Fraction(i == j) for j in range(size + 1)] for i in range(size)]
    for state, action in enumerate(policy):
        for probability, next_state, reward, _ in mdp.outcomes[state][action]:
            system[state][next_state] -= mdp.gamma * probability
            system[state][size] += probability * reward
    # The matrix is diagonally dominant, so it needs no pivoting.
    for i, pivot in enumerate(system):
        for row in system[i + 1 :]:
            if factor := row[i] / pivot[i]:
                row[i:] = [x - factor * y if y else x for x, y in zip(row[i:], pivot[i:], strict=True)]
    values = [0] * size
    for i in reversed(range(size)):
        values[i] = (system[i][size] - sum(system[i][j] * values[j] for j in range(i + 1, size))) / system[i][
            i
        ]
    return values


@pytest.mark.parametrize("branching", [50, 5])
def test_exact_solving_of_50_states(race, branching):
    mdp = families.garnet(50, 4, branching)
    peers = {"Fraction": lambda: lambda: fraction_policy_iteration(mdp)}
    race(lambda: solve(mdp).values, peers, target=50, agree=lambda ours, theirs: ours == theirs)
