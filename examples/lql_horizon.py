"""LQL against 1-step and n-step TD on off-policy data, as the horizon grows, against exact values.

The MDP is a corridor of H states that pays 1 for leaving by the far end, with gamma = 1 - 1/H. One action
steps forward and the other back. In the stochastic corridor a step goes the other way with probability 1/5.
The log comes from a policy that picks forward with probability 3/4.

Every arm is a table that takes the same number of gradient steps on the same windows of the same log,
with its targets from the table as it stands. For each horizon, measure and arm, the step size and the arm's
own setting are picked on some seeds, and the result is taken on others.
"""

from dataclasses import dataclass
from fractions import Fraction
from itertools import product

import numpy as np
import torch
from experiment_tools import arguments, interval, save, shown
from matplotlib.figure import Figure

import rlspec
from rlspec import impl

SLIPS = {"deterministic": Fraction(0), "stochastic": Fraction(1, 5)}
FORWARD = 0.75
WINDOWS, LENGTH = 4, 16
# Every arm tries every step size, with each value of its own setting: n, or the hinge weight.
RATES = np.geomspace(1 / 8, 32, 17).tolist()
ARMS = {"1-step TD": (1,), "n-step TD": (2, 4, 16), "LQL": (0.25, 1.0, 4.0)}
MEASURES = ("value error", "regret")


@dataclass(frozen=True)
class Effort:
    horizons: tuple[int, ...]
    updates: int
    tuning_seeds: int
    seeds: int


FULL, QUICK = Effort((8, 16, 32, 64, 128), 300, 8, 32), Effort((4, 8), 12, 2, 3)


def corridor(horizon, slip):
    def outcomes(state, forward):
        ahead = (state, 1, True) if state == horizon - 1 else (state + 1, 0, False)
        return [(forward, *ahead), (1 - forward, max(state - 1, 0), 0, False)]

    rows = [[[x for x in outcomes(s, p) if x[0]] for p in (slip, 1 - slip)] for s in range(horizon)]
    return rlspec.MDP(rows, gamma=1 - Fraction(1, horizon))


def logs(horizon, slip, seeds):
    """One log of 64 H steps for each seed, as [seeds, steps]. A new episode starts in state 0."""
    draws = np.stack([np.random.default_rng([seed, horizon]).random((2, 64 * horizon)) for seed in seeds], 1)
    actions = draws[0] < FORWARD
    moves = np.where(actions ^ (draws[1] < float(slip)), 1, -1)
    states, state = np.zeros_like(moves), np.zeros(len(seeds), int)
    for step in range(moves.shape[1]):
        states[:, step] = state
        state = np.maximum(state + moves[:, step], 0) % horizon
    reached = np.maximum(states + moves, 0)
    return states * 2 + actions, reached % horizon, reached == horizon


def windows(horizon, slip, seeds, updates):
    """Each update's pairs, next states and terminations, [updates, seeds, WINDOWS * LENGTH]."""
    log = logs(horizon, slip, seeds)
    last = log[0].shape[1] - LENGTH
    starts = [
        np.random.default_rng([seed, 0]).integers(last + 1, size=(updates, WINDOWS, 1)) for seed in seeds
    ]
    rows = (np.stack(starts, 1) + np.arange(LENGTH)).reshape(updates, len(seeds), -1)
    return [torch.from_numpy(column[np.arange(len(seeds))[:, None], rows]) for column in log]


def mean_loss(arm, setting, q, next_values, terminated, gamma):
    steps = terminated.float(), terminated, torch.zeros_like(terminated)
    if arm == "LQL":
        return impl.lql_loss(q, next_values, *steps, gamma, setting)
    return (q - impl.n_step_return(steps[0], next_values, *steps[1:], gamma, setting)).square().mean()


def learn(arm, setting, rates, data, horizon):
    """Q as [rates, seeds, H, 2], from zeros. A step size that is too large leaves NaN in its own tables."""
    tables = torch.zeros(len(rates), data[0].shape[1], horizon, 2)
    # The loss is a mean over all the tables, so each one's step is scaled back up.
    scales = torch.tensor(rates)[:, None, None] * tables[..., 0, 0].numel()
    for batch in zip(*data, strict=True):
        pairs, reached, terminated = (x.expand(len(rates), -1, -1) for x in batch)
        q = tables.flatten(-2).gather(-1, pairs).requires_grad_()
        steps = (
            x.unflatten(-1, (WINDOWS, LENGTH)) for x in (q, tables.amax(-1).gather(-1, reached), terminated)
        )
        [gradient] = torch.autograd.grad(mean_loss(arm, setting, *steps, 1 - 1 / horizon), q)
        tables.view(*pairs.shape[:2], -1).scatter_add_(-1, pairs, -scales * gradient)
    return tables


def scores(tables, mdp):
    """Mean |max Q - V*| and the greedy policy's mean V* - V, as shares of mean V*. Ties are split evenly."""
    best = torch.tensor(np.array(rlspec.solve(mdp).values, float))
    transitions, rewards = (torch.tensor(x[: mdp.n_states]) for x in mdp.to_arrays())
    finite = tables.isfinite().all(-1).all(-1)
    policy = impl.epsilon_greedy(tables.nan_to_num().double(), 0.0)
    chain = torch.einsum("...sa,sat->...st", policy, transitions[..., : mdp.n_states])
    system = torch.eye(mdp.n_states) - float(mdp.gamma) * chain
    attained = torch.linalg.solve(system, (policy * rewards).sum(-1))
    gaps = torch.stack([tables.amax(-1) - best, best - attained]).abs().mean(-1) / best.mean()
    return gaps.where(finite, torch.inf).numpy()


def tuned(arm, mdp, tuning, testing):
    """For each measure: the best (rate, setting) on the tuning seeds, and its scores on the others."""
    tried = {}
    for setting in ARMS[arm]:
        found = scores(learn(arm, setting, RATES, tuning, mdp.n_states), mdp).mean(-1)
        tried |= {(rate, setting): found[:, index] for index, rate in enumerate(RATES)}
    # A tie goes to the smaller step, which is the less likely to diverge on other seeds.
    picks = [min(tried, key=lambda key, m=m: (round(tried[key][m], 4), key)) for m in (0, 1)]
    tested = {pick: scores(learn(arm, pick[1], [pick[0]], testing, mdp.n_states), mdp) for pick in set(picks)}
    return {measure: (picks[m], tested[picks[m]][m, 0]) for m, measure in enumerate(MEASURES)}


def study(effort):
    """By (kind of MDP, measure, arm, horizon): the picked setting, and each seed's score under it."""
    results = {}
    for (kind, slip), horizon in product(SLIPS.items(), effort.horizons):
        groups = range(1000, 1000 + effort.tuning_seeds), range(effort.seeds)
        mdp, data = corridor(horizon, slip), [windows(horizon, slip, x, effort.updates) for x in groups]
        for arm in ARMS:
            for measure, found in tuned(arm, mdp, *data).items():
                results[kind, measure, arm, horizon] = found
    return results


def draw(results, horizons, path):
    figure = Figure(figsize=(8.4, 5.8), layout="constrained")
    grid = figure.subplots(2, 2, sharex=True, sharey="row")
    for (row, measure), (column, kind) in product(enumerate(MEASURES), enumerate(SLIPS)):
        axes = grid[row, column]
        for arm, marker in zip(ARMS, "osD", strict=True):
            means, halves = interval([results[kind, measure, arm, h][1] for h in horizons])
            axes.errorbar(horizons, means, halves, marker=marker, markersize=4, capsize=3, label=arm)
        axes.set_xscale("log", base=2)
        axes.set_xticks(horizons, map(str, horizons))
        axes.set(title=kind if row == 0 else "", xlabel="horizon H", ylabel=f"{measure} / mean V*")
        axes.label_outer()
    save(figure, path)


def main():
    options = arguments(__doc__, "lql_horizon.png")
    effort = QUICK if options.quick else FULL
    results = study(effort)
    print("Mean ± 95% interval (step size, n or hinge weight)")
    for kind, measure, horizon in product(SLIPS, MEASURES, effort.horizons):
        cells = ((arm, *results[kind, measure, arm, horizon]) for arm in ARMS)
        text = (f"{arm} {shown(found)} ({rate:.3g}, {setting:g})" for arm, (rate, setting), found in cells)
        print(f"{kind}, {measure}, H = {horizon}: {'; '.join(text)}")
    draw(results, effort.horizons, options.out)


if __name__ == "__main__":
    main()
