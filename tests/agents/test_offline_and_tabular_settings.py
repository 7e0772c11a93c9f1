"""The defaults of the offline and the tabular learners, what they take, and what they refuse."""

import math

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from rlspec.impl.agents import agent_class, make_agent, train
from rlspec.impl.agents.optimiser import NonFiniteError
from tests.agents.logs import log, stage

# As in docs/tabular-and-qd-learners.md.
DEFAULTS = {
    "q-learning": {"epsilon": 0.3, "step_size": 1, "decay": None, "initial": 0},
    "storm-ac": {
        "actor_step": 0.1, "critic_step": 0.3, "power": 0.5, "delay": 100,
        "momentum": True, "forgetting": 1000, "buffer": True, "fraction": 0.1,
    },
    "naive": {"initial": 0, "step_size": None},
    "seen": {"initial": 0, "step_size": None},
    "penalty": {"initial": 0, "step_size": None, "weight": 1},
}  # fmt: skip
ONLINE = ("q-learning", "storm-ac")
ACTIONS = {"discrete": Discrete(2), "bounded": Box(-1, 1, (1,)), "unbounded": Box(-math.inf, math.inf, (1,))}
TAKES = {
    "awr": list(ACTIONS),
    "iql": list(ACTIONS),
    "bcq": ["discrete", "bounded"],
    "cql": ["discrete", "bounded"],
    "td3-bc": ["bounded"],
}
ROWS = log([0, 1], [0, 1], [1, 2], [1, 0])


def small(name, actions=None, **options):
    takes = TAKES.get(name, ["discrete"])
    settings = {"hidden": (4,), "batch_size": 2} if name in TAKES else {}
    return make_agent(name, stage(Discrete(2), ACTIONS[actions or takes[0]]), **settings, **options)


@pytest.mark.parametrize("name", DEFAULTS)
def test_the_tabular_defaults(name):
    kind = agent_class(name)
    config = kind.Config.of({})
    assert {setting: getattr(config, setting) for setting in DEFAULTS[name]} == DEFAULTS[name]
    assert kind.Config.of(config.model_dump()) == config
    assert kind.default_steps > 0


@pytest.mark.parametrize("name", [*DEFAULTS, *TAKES])
def test_the_data_and_actions_that_it_takes(name):
    assert agent_class(name).learns == (("online",) if name in ONLINE else ("offline",))
    for actions in ACTIONS:
        if actions in TAKES.get(name, ["discrete"]):
            assert small(name, actions).spaces.actions == ACTIONS[actions]
        else:
            with pytest.raises(ValueError, match=r"needs .* and the environment has"):
                small(name, actions)


@pytest.mark.parametrize("name", [*DEFAULTS, *TAKES])
def test_observations_may_have_several_leading_axes(name):
    agent, states = small(name), np.eye(2, dtype=np.float32)[[0, 1, 1, 1, 0, 1]]
    for method in (agent.greedy, agent.values):
        flat = method(states)
        assert method(states.reshape(2, 3, 2)) == pytest.approx(flat.reshape(2, 3, *flat.shape[1:]), abs=1e-5)


@pytest.mark.parametrize(("name", "called"), [("seen", "Seen"), ("awr", "AWR")])
def test_with_no_buffer_it_needs_a_dataset_and_takes_no_step(name, called):
    with pytest.raises(ValueError, match=r"^an update needs a dataset$"):
        small(name).update()
    with pytest.raises(ValueError, match=f"^{called} learns from a dataset only$"):
        small(name).observe({})


@pytest.mark.parametrize(
    ("name", "role", "loss"),
    [
        ("awr", "value", "value loss"),
        ("awr", "policy", "policy loss"),
        ("iql", "value", "value loss"),
        ("bcq", "encoder", "VAE loss"),
        ("bcq", "perturbation", "actor loss"),
    ],
)
def test_a_loss_that_is_not_finite_is_named(name, role, loss):
    agent = small(name, "bounded")
    agent.networks[role].layers[-1].bias.data.fill_(math.nan)
    with pytest.raises(NonFiniteError, match=f": the {loss} is nan"):
        train(agent, dataset=ROWS, offline_updates=1)


def test_td3_bc_takes_another_agents_standardiser():
    train(first := small("td3-bc"), dataset=ROWS)
    second = small("td3-bc", networks={"standardiser": first.networks["standardiser"]})
    train(second, dataset=log([0], [0], [0], [0]))
    assert second.standardiser.mean.tolist() == [0.5, 0.5]
