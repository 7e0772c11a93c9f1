"""The three tabular backups on a log: held to the references at each sweep, and run to exact answers."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

from rlspec import MDP, reference, solve
from rlspec.impl.agents import collect_dataset, load_agent, make_agent, save_agent, train
from rlspec.impl.agents.optimiser import NonFiniteError
from rlspec.impl.agents.tabular_offline import Log
from tests.agents.logs import log, stage
from tests.agents.test_tabular import WORLD, same


@pytest.fixture(scope="module")
def dataset():
    """The first short log that holds both the goal and the hole."""
    logs = (collect_dataset(WORLD.to_gymnasium(time_limit=5), 40, seed=seed) for seed in range(100))
    return next(one for one in logs if {1, -1} <= set(one["rewards"]))


def rows_of(dataset):
    columns = (dataset[name].tolist() for name in ("observations", "actions", "rewards", "next_observations"))
    return [
        (s, a, Fraction(r), to, end)
        for s, a, r, to, end in zip(*columns, dataset["terminated"].tolist(), strict=True)
    ]


def offline_agent(name, dataset, sweeps, **settings):
    agent = make_agent(name, WORLD.to_gymnasium(), gamma=0.75, initial=2.0, **settings)
    train(agent, dataset=dataset, offline_updates=sweeps)
    return agent


@pytest.mark.parametrize("step_size", [None, 0.25])
@pytest.mark.parametrize("name", ["naive", "seen", "penalty"])
def test_each_sweep_matches_the_reference(name, step_size, dataset):
    rows, q, counts = rows_of(dataset), np.full((6, 4), 2.0), np.zeros((6, 4), int)
    np.add.at(counts, (dataset["observations"], dataset["actions"]), 1)

    def target(s, a, r, to, end):
        if name == "seen":
            return reference.offline_backup_seen([r], [q[to]], [counts[to] > 0], [end], 0.75)[0]
        if name == "penalty":
            return reference.offline_backup_penalty([r], [q[to]], [counts[s, a]], [end], 0.75, 3)[0]
        return reference.offline_backup_naive([r], [q[to]], [end], 0.75)[0]

    agent = offline_agent(
        name, dataset, 0, step_size=step_size, **({"weight": 3} if name == "penalty" else {})
    )
    for _ in range(3):
        before = q.copy()
        if step_size is None:
            targets = [(row[:2], float(target(*row))) for row in rows]
            q[counts > 0] = 0
            for pair, value in targets:
                q[pair] += value / counts[pair]
        else:
            for row in rows:
                q[row[:2]] += step_size * (float(target(*row)) - q[row[:2]])
        assert agent.update() == {"change": pytest.approx(np.abs(q - before).max())}
        same(agent.q, q)


def fixed_point(name, dataset):
    """The optimal values of the MDP that the log describes, where an unlogged action ends at once."""
    rows, unlogged = rows_of(dataset), -100 if name == "seen" else 2

    def outcomes(pair):
        own = [row for row in rows if row[:2] == pair]
        cost = len(own) ** -0.5 if name == "penalty" and own else 0
        found = [(Fraction(1, len(own)), to, float(r - cost), end) for _, _, r, to, end in own]
        return found or [(1, 0, unlogged, True)]

    return np.array(solve(MDP([[outcomes((s, a)) for a in range(4)] for s in range(6)], "3/4")).values, float)


@pytest.mark.parametrize("broken", [False, True])
@pytest.mark.parametrize("name", ["naive", "seen", "penalty"])
def test_offline_learners_reach_the_logs_fixed_point_unless_time_outs_terminate(name, broken, dataset):
    given = dataset | {"terminated": dataset["terminated"] | dataset["truncated"]} if broken else dataset
    agent, states = offline_agent(name, given, 100), np.unique(dataset["observations"])
    error = np.abs(agent.values(np.eye(6)) - fixed_point(name, dataset))[states].max()
    assert (error < 1e-9) != broken


def test_seen_never_chooses_an_unlogged_action_and_naive_does(dataset):
    states = np.unique(dataset["observations"])
    for name in ("seen", "naive"):
        agent = offline_agent(name, dataset, 30)
        assert bool(agent.counts[states, agent.greedy(np.eye(6)[states])].all()) == (name == "seen")


def test_a_state_that_the_log_only_reaches_is_worth_nothing_to_seen():
    columns = {"states": 0, "actions": 0, "rewards": 1.0, "next_states": 1, "terminated": False}
    steps = Log({name: torch.tensor(np.array([x])) for name, x in columns.items()}, 2, 1)
    q = torch.full((2, 1), 8.0, dtype=torch.float64)
    assert steps.mean_sweep(q, "seen", 0.5)[0] == steps.ordered_sweep(q, "seen", 0.5, 1.0)[0] == 1
    # With no weight, there is no penalty.
    for backup in ("naive", "penalty"):
        assert steps.mean_sweep(q, backup, 0.5)[0] == steps.ordered_sweep(q, backup, 0.5, 1.0)[0] == 5


def test_a_second_dataset_joins_the_first(dataset):
    agent = offline_agent("penalty", {name: x[:25] for name, x in dataset.items()}, 1)
    train(agent, dataset={name: x[25:] for name, x in dataset.items()}, offline_updates=100)
    same(agent.q, offline_agent("penalty", dataset, 100).q)


@pytest.mark.parametrize(
    ("name", "values", "actions"), [("seen", [-1, 3, 0], [1, 0, 0]), ("naive", [5, 5, 5], [0, 1, 0])]
)
def test_only_seen_keeps_its_policy_to_the_logged_actions(name, values, actions):
    agent = make_agent(name, stage(Discrete(3), Discrete(2)), gamma=0, initial=5)
    train(agent, dataset=log([0, 0, 1], [1, 1, 0], [-4, 2, 3], [1, 2, 2]), offline_updates=1)
    assert agent.backup == name
    assert agent.values(np.eye(3)).tolist() == values
    assert agent.greedy(np.eye(3)).tolist() == actions


def test_a_saved_agent_remembers_which_actions_were_logged(dataset, tmp_path):
    save_agent(tmp_path / "agent.npz", agent := offline_agent("seen", dataset, 5))
    loaded, states = load_agent(tmp_path / "agent.npz", WORLD.to_gymnasium()), np.eye(6)
    same(loaded.values(states), agent.values(states))
    same(loaded.greedy(states), agent.greedy(states))


def test_a_table_that_overflows_stops_training_and_is_kept():
    agent = make_agent("penalty", stage(Discrete(1), Discrete(1)), gamma=1, weight=1e308)
    with pytest.raises(NonFiniteError, match="1 updates: the change of the table is inf"):
        train(agent, dataset=log([0], [0], [0], [0]), offline_updates=2)
    assert agent.q == -1e308
