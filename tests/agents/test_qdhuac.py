"""QDHUAC: audited, and run to a known best fitness and coverage."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import rlspec
from rlspec import impl, reference
from rlspec.auditing.kinds.target_free import AtActions
from rlspec.impl.agents import episode_returns, load_agent, make_agent, save_agent, train
from rlspec.impl.agents.networks import SquashedActor
from rlspec.impl.agents.normalised_critic import NormalisedCritics
from rlspec.impl.agents.population import Genome
from rlspec.training.sprint import SprintEnv
from tests.agents.helpers import Stacked

SMALL = {"hidden": 16, "width": 24, "batch_size": 64, "n_atoms": 15, "learning_starts": 64, "updates": 1}


class InTwoPasses(Stacked):
    def forward(self, observations, actions):
        halves = zip(observations.chunk(2), actions.chunk(2), strict=True)
        return torch.cat([Stacked.forward(self, *half) for half in halves], 1)


def audited(critics=Stacked, observed=lambda step: step, **changes):
    def one_update(lab):
        networks = {
            "q": critics(*(AtActions(lab.table(role)) for role in ("q1", "q2"))),
            "policy": lab.table("policy"),
        }
        settings = {name: getattr(lab, name) for name in ("gamma", "alpha", "n_atoms", "v_min", "v_max")}
        agent = make_agent(
            "qdhuac", lab.env, seed=lab.seed, networks=networks, capacity=lab.capacity, batch_size=6,
            updates=0, policy_delay=1, scale_rewards=False, archive="grid", **settings | changes,
        )  # fmt: skip
        observe = agent.observe
        agent.observe = lambda step: observe(observed(step))
        for steps in lab.rollouts:
            train(agent, lab.env, steps)
        agent.update()

    return rlspec.audit(one_update, "target-free", n_atoms=5, raises=False)


def test_the_update_passes_the_audit():
    report = audited()
    assert report.verdict == "passed", str(report)


def test_the_audit_names_a_time_out_that_terminates():
    report = audited(observed=lambda step: step | {"terminated": step["terminated"] | step["truncated"]})
    assert (report.verdict, report.fault) == ("wrong", "timeout_as_termination")


def test_the_audit_wants_one_joint_pass():
    report = audited(InTwoPasses)
    assert report.verdict == "wrong"
    assert "in one batch" in report.problem


def test_the_audit_sees_the_wrong_support():
    assert audited(v_max=5.0).verdict == "wrong"


@pytest.mark.parametrize(("gamma", "right"), [(1.0, True), (0.0, False)])
def test_it_reaches_the_best_fitness_and_coverage_unless_the_critic_never_bootstraps(gamma, right):
    envs = [SprintEnv(horizon=2, motors=3) for _ in range(8)]
    agent = make_agent(
        "qdhuac", envs, gamma=gamma, descriptor=SprintEnv.descriptor, elites=30, learning_rate=1e-2,
        alpha=0.005, policy_delay=1, scale_rewards=False, v_min=-1.5, v_max=0.5, iso=0.02,
        gradient_steps=2, gradient_rate=0.02, gradient_share=0.25, **SMALL,
    )  # fmt: skip
    train(agent, envs, 800)
    grid = impl.GridArchive([5], -1, 1)
    grid.add(**agent.archive.elites())
    regret = envs[0].best_fitness()[0] - episode_returns(agent.greedy, envs[0], 1)[0]
    assert grid.coverage() == 1
    assert (0 <= regret < 0.02) == right


def test_sprint_attains_its_best_fitness_in_each_cell_and_no_plan_beats_it():
    env, rng = SprintEnv(), np.random.default_rng(0)
    check_env(env, skip_render_check=True)

    def outcome(plan):
        env.reset()
        steps = [env.step(action) for action in plan]
        return sum(step[1] for step in steps), steps[-1][0][1]

    best = env.best_fitness(4)
    assert best.tolist() == [6 / 16, 7 / 16, 7 / 16, 6 / 16]
    for cell, lane in enumerate([-0.5, 0, 0, 0.5]):
        plan = np.array([[lane, *(env.gears * left / 4)] for left in (3, 2, 1, 0)])
        assert outcome(plan) == (best[cell], lane)
        for fitness, reached in (outcome(plan + rng.normal(0, 0.05, plan.shape)) for _ in range(50)):
            assert fitness < best[int(2 * reached + 2)]


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("weight_norm", [False, True])
def test_each_critics_layer_is_the_reference_normalisations(batch_norm, weight_norm):
    torch.manual_seed(0)
    layer = NormalisedCritics(3, 4, 1, 5, batch_norm=batch_norm, weight_norm=weight_norm).double().first
    for parameter in layer.parameters():
        parameter.data.normal_()
    rows = torch.randn(6, 3, dtype=torch.float64)
    for critic, got in enumerate(layer(rows.T.expand(2, -1, -1)).mT.tolist()):
        weight, units = layer.weight[critic].tolist(), slice(4 * critic, 4 * critic + 4)
        weight = reference.weight_norm(weight, layer.gains[critic].tolist()) if weight_norm else weight
        exact = rows.numpy() @ np.array(weight, float).T
        if batch_norm:
            affine = layer.norm.weight[units].tolist(), layer.norm.bias[units].tolist()
            exact = np.concatenate(reference.joint_batch_norm(exact[:3], exact[3:], *affine, 1e-3))
        else:
            exact = exact + layer.bias[critic, :, 0].tolist()
        np.testing.assert_allclose(got, exact.astype(float), atol=1e-9)


def test_the_actor_enters_the_population_as_its_own_mean():
    actor, genome, observations = SquashedActor(3, (4, 5), 2), Genome(3, (4, 5), 2), torch.randn(7, 3)
    actions = genome.actions(genome.of(actor)[None], observations[None])[0]
    torch.testing.assert_close(actions, actor(observations)[:, :2].tanh())


def test_gradient_variation_climbs_the_critic():
    class PrefersLargeActions(torch.nn.Linear):
        def forward(self, observations, actions):
            return (actions.sum(-1, keepdim=True) * torch.linspace(-1, 1, 15)).expand(2, -1, -1)

    env = SprintEnv()
    agent = make_agent("qdhuac", env, networks={"q": PrefersLargeActions(1, 1)}, **SMALL | {"updates": 0})
    train(agent, env, 32)
    parents, seen = (
        agent.archive.elites()["solutions"],
        agent.buffer.sample(64)["observations"].expand(8, -1, -1),
    )
    before, after = (agent.genome.actions(x, seen).mean((1, 2)) for x in (parents, agent._ascend(parents)))
    assert (after > before + 0.1).all()


@pytest.mark.parametrize("archive", ["dns", "grid"])
def test_each_elite_earns_its_fitness_and_descriptor_whatever_the_interruptions(archive):
    envs = [SprintEnv(horizon) for horizon in (3, 3, 3)]
    agent = make_agent("qdhuac", envs, archive=archive, descriptor=SprintEnv.descriptor, elites=10, **SMALL)
    for steps in (3, 50, 60):
        train(agent, envs, steps)
    elites = agent.archive.elites()
    for solution, fitness, descriptor in zip(
        *(elites[x] for x in ("solutions", "fitness", "descriptors")), strict=True
    ):
        observation, total = envs[0].reset()[0], 0
        for _ in range(3):
            action = agent.genome.actions(solution[None], torch.tensor(observation)[None, None])[0, 0]
            observation, reward, *_ = envs[0].step(action.numpy())
            total += reward
        assert (total, observation[1]) == pytest.approx((fitness.item(), descriptor.item()), abs=1e-5)


def test_it_runs_on_pendulum_and_keeps_its_elites_when_saved(tmp_path):
    env = gym.make("Pendulum-v1", max_episode_steps=10)
    agent = make_agent("qdhuac", env, **SMALL | {"gradient_steps": 2})
    assert math.isfinite(train(agent, env, 100).metrics["critic_loss"])
    save_agent(tmp_path / "agent.npz", agent)
    loaded, observations = load_agent(tmp_path / "agent.npz", env), np.eye(3, dtype=np.float32)
    assert loaded.repertoire.descriptors.shape == (10, 1)
    np.testing.assert_array_equal(loaded.greedy(observations), agent.greedy(observations))


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="finite bounds"):
        make_agent("qdhuac", gym.make("CartPole-v1"))
    with pytest.raises(ValueError, match="v_min must be below"):
        make_agent("qdhuac", SprintEnv(), v_min=3)
    with pytest.raises(ValueError, match=r"descriptor \[nan\]"):
        train(make_agent("qdhuac", SprintEnv(), descriptor=lambda _: math.nan), SprintEnv(), 4)


@pytest.mark.parametrize(("terminated", "scale"), [(True, 3), (False, 4)])
def test_rewards_are_scaled_by_the_largest_return_and_a_time_out_counts_as_repeating(terminated, scale):
    agent, zeros = make_agent("qdhuac", SprintEnv(), gamma=0.5), np.zeros((2, 5))
    episode = {
        "rewards": np.array([-2.0, -2.0]),
        "terminated": np.array([False, terminated]),
        "actions": zeros,
    }
    agent._score(torch.zeros(agent.genome.size), episode)
    assert agent._largest_return == scale
