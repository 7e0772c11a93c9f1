"""Claims at the top level of a module, where other processes can find them."""

import os

import rlspec


def discount_is_irrelevant(mdp):
    """Halving gamma keeps an optimal action optimal."""
    best, hasty = rlspec.solve(mdp), rlspec.solve(mdp.replace(gamma=mdp.gamma / 2))
    return all(best.q_values[s][a] == best.values[s] for s, a in enumerate(hasty.policy))


def values_are_bounded(mdp):
    most = max(abs(o.reward) for rows in mdp.outcomes for row in rows for o in row)
    return most / (1 - mdp.gamma) - max(map(abs, rlspec.solve(mdp).values))


def raises_with_two_states(mdp):
    return 1 / (mdp.n_states - 2) != 0


def dies_with_two_states(mdp):
    return mdp.n_states < 2 or os._exit(0)


def sticks_with_two_states(mdp):
    return mdp.n_states < 2 or sum(range(10**12)) > 0


def floods(mdp):
    return os.write(1, b"noise" * 1000) > 0


def mean_target(rewards, next_q, terminated, gamma):
    return rewards + gamma * ~terminated * next_q.mean(1)


def torch_target(rewards, next_q, gamma):
    return rewards + gamma * next_q.amax(1)
