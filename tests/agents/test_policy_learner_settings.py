"""What the policy learners take and refuse, and what their results depend on."""

import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from rlspec.impl.agents import agent_class, make_agent, train
from rlspec.impl.agents.optimiser import NonFiniteError
from tests.agents.textbook import TINY, Noise, filled, observations

ON_POLICY = {"hidden": (2,), "rollout_steps": 4}
PROXIMAL = ON_POLICY | {"epochs": 1, "batch_size": 2}
SMALL = {
    "reinforce": ON_POLICY | {"value_epochs": 1},
    "trpo": ON_POLICY | {"value_epochs": 1, "cg_iterations": 1},
    "ppo": PROXIMAL,
    "ppo-penalty": PROXIMAL,
    "ddpg": TINY,
    "td3": TINY,
    "sac": TINY,
    "lql": TINY,
    "qdhuac": TINY | {"width": 2, "updates": 1, "population": 2, "gradient_steps": 1, "policy_delay": 1},
}


@pytest.mark.parametrize("name", SMALL)
def test_only_those_with_target_networks_take_a_dataset(name):
    kind = agent_class(name)
    assert kind.learns == (("online", "offline") if "tau" in kind.Config.model_fields else ("online",))


@pytest.mark.parametrize("name", SMALL)
def test_the_actions_that_it_takes(name):
    on_policy, env = "rollout_steps" in SMALL[name], Noise()
    takes = [
        (Box(-1, 1, (2,)), True),
        (Discrete(2), on_policy or name == "lql"),
        (Box(-1, math.inf, (2,)), on_policy),
    ]
    for env.action_space, taken in takes:
        if taken:
            agent = make_agent(name, env, **SMALL[name])
            assert agent.spaces.to_env(agent.greedy(observations(1)))[0] in env.action_space
        else:
            with pytest.raises(ValueError, match=r"needs .*a Box of actions with finite bounds, and"):
                make_agent(name, env, **SMALL[name])


@pytest.mark.parametrize("v_min", [2, 3])
def test_a_support_must_have_a_width(v_min):
    with pytest.raises(ValueError, match=rf"^v_min must be below v_max, got {v_min}\.0 and 2\.0$"):
        make_agent("qdhuac", Noise(), v_min=v_min)


@pytest.mark.parametrize(
    ("name", "variant"),
    [*((name, {}) for name in SMALL), ("lql", {"actor": "best-of-n"})],
)
def test_training_depends_on_the_seed_and_not_on_torchs_global_generator_or_default_device(name, variant):
    settings = SMALL[name] | variant | ({"learning_starts": 24} if "capacity" in SMALL[name] else {})

    def weights(default_device):
        envs = [Noise(), Noise()]
        networks = make_agent(name, envs, **settings).networks
        with torch.device(default_device):
            agent = make_agent(name, envs, networks=networks, **settings)
            train(agent, envs, 32 if name == "qdhuac" else 24)
        return agent.networks.state_dict()

    torch.testing.assert_close(weights("meta"), weights("cpu"), rtol=0, atol=0)


def spoil(network):
    """Its outputs become NaN wherever a gradient is to flow through them."""
    network.register_forward_hook(
        lambda _, __, outputs: outputs * math.nan if outputs.requires_grad else None
    )


@pytest.mark.parametrize(
    ("name", "role", "loss"),
    [
        ("reinforce", "policy", "policy loss"),
        ("reinforce", "value", "value loss"),
        ("trpo", "policy", "surrogate objective"),
        ("trpo", "value", "value loss"),
        ("ddpg", "critics", "critic loss"),
        ("ddpg", "actor", "actor loss"),
        ("sac", "policy", "actor loss"),
        ("lql", "flow", "flow loss"),
        ("qdhuac", "q", "critic loss"),
        ("qdhuac", "policy", "actor loss"),
    ],
)
def test_a_loss_that_is_not_finite_stops_training_and_is_named(name, role, loss):
    agent = make_agent(name, Noise(), **SMALL[name] | ({"actor": "best-of-n"} if role == "flow" else {}))
    spoil(agent.networks[role])
    with pytest.raises(NonFiniteError, match=f": the {loss} is nan"):
        train(agent, Noise(), 4)


def test_trpo_stops_at_a_gradient_that_is_not_finite():
    agent = make_agent("trpo", Noise(), **SMALL["trpo"])
    agent.policy.log_std.register_hook(lambda gradient: gradient * np.nan)
    with pytest.raises(NonFiniteError, match=": the natural gradient is nan"):
        train(agent, Noise(), 4)


def test_lql_keeps_its_windows_on_its_own_device():
    agent = filled("lql")
    agent.device = torch.device("meta")
    buffer = agent.make_buffer(4)
    buffer.add(terminated=[False], truncated=[False])
    assert buffer.sample(1)["terminated"].is_meta
