"""Many MDPs at once: both paths are held to the references, on draws worked out in Python integers."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch

from rlspec import impl, reference
from rlspec.impl.agents import many_mdps
from rlspec.impl.agents.many_mdps import QLearningRuns, StormRuns
from rlspec.impl.kernels.tabular import cpu
from rlspec.impl.kernels.tabular.draws import uniforms
from tests.agents.test_tabular import STORM, ReferenceStorm, same

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
ON_CUDA = [pytest.param("cuda", fused, marks=NEEDS_GPU) for fused in (True, False)]
PATHS = pytest.mark.parametrize(("device", "fused"), [("cpu", True), ("cpu", False), *ON_CUDA])


def mdps(count, states=3, actions=2):
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.ones(states) / 2, (count, states, actions))
    return [
        torch.tensor(x) for x in (transitions, rng.random((count, states, actions)), transitions[:, 0, 0])
    ]


def splitmix(key, counter):
    z = (key + counter * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return (z >> 40) / 2**24


def pick(probabilities, u):
    return int(np.searchsorted(np.cumsum(np.asarray(probabilities)), u, "right"))


class Walk:
    """The samples of the last run, on the last MDP."""

    def __init__(self, problem, runs):
        self.transitions, self.rewards, self.start = (x[-1].numpy() for x in problem)
        self.key, self.gamma = runs.keys[-1].item(), runs.config.gamma
        self.state = pick(self.start, self.draws(-1)[3])

    def draws(self, k):
        return [splitmix(self.key, 5 * k + i) for i in range(5)]

    def step(self, k, action):
        state, (_, move, restart, start, _) = self.state, self.draws(k)
        reached = pick(self.transitions[state, action], move)
        self.state = reached if restart < self.gamma else pick(self.start, start)
        return state, action, self.rewards[state, action], reached, False


def test_the_draws_are_splitmix64s():
    # Its first output from the seed 0.
    assert uniforms(torch.tensor([0]), 0)[1].item() == (0xE220A8397B1DCDAF >> 40) / 2**24


@PATHS
def test_q_learning_matches_the_reference_at_every_step(device, fused):
    problem = mdps(2)
    runs = QLearningRuns(*(x.to(device) for x in problem), seeds=2, gamma=0.75, step_size=0.5, initial=1.0)
    walk, q, visits = Walk(problem, runs), np.ones((1, 3, 2)), np.zeros((3, 2), int)
    for k in range(60):
        u = walk.draws(k)
        sample = walk.step(k, int(2 * u[0]) if u[4] < 0.3 else int(q[0, walk.state].argmax()))
        step_size = Fraction(1, 2) / (1 + Fraction(int(visits[sample[:2]]), 4))
        q = np.array(reference.q_learning_update(q, *([x] for x in sample), 0.75, step_size), float)
        visits[sample[:2]] += 1
        same(runs.run(1, fused=fused).table("q")[-1, -1].cpu(), q[0])


@PATHS
@pytest.mark.parametrize(("momentum", "buffer"), [(True, True), (True, False), (False, True), (False, False)])
def test_storm_ac_matches_the_reference_at_every_step(device, fused, momentum, buffer):
    problem, settings = mdps(2), STORM | {"momentum": momentum, "buffer": buffer, "gamma": 0.75}
    runs = StormRuns(*(x.to(device) for x in problem), seeds=2, **settings)
    walk, exact, seen = Walk(problem, runs), ReferenceStorm((3, 2), 0.75, momentum), []
    for k in range(30):
        u, weights = walk.draws(k), np.exp(exact.logits[0, walk.state])
        seen.append(walk.step(k, pick(weights / weights.sum(), u[0])))
        exact.step(seen[-1], seen[-1 - int(u[4] * math.ceil(len(seen) / 4)) * buffer])
        runs.run(1, fused=fused)
        for name in ("q", "estimate", "logits"):
            same(runs.table(name)[-1, -1].cpu(), getattr(exact, name)[0])


@pytest.mark.parametrize(("kind", "settings"), [(QLearningRuns, {}), (StormRuns, STORM)])
def test_no_result_depends_on_threads_chunks_or_the_path(kind, settings, monkeypatch):
    runs = kind(*mdps(5, 19, 3), seeds=3, gamma=0.9, **settings)
    whole = runs.run(300).table("q")
    assert not torch.equal(whole[:, 0], whole[:, 1])
    same(runs.reset().run(300, fused=False).table("q"), whole)
    monkeypatch.setattr(cpu, "STEPS_PER_THREAD", 1)
    monkeypatch.setattr(many_mdps, "_CHUNK_STEPS", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    assert torch.equal(runs.reset().run(7).run(293).table("q"), whole)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("gamma", "right"), [(0.75, True), (0.7, False)])
def test_every_run_reaches_the_optimum_unless_its_discount_is_wrong(gamma, right, dtype):
    transitions, rewards, _ = (x.to(dtype) for x in mdps(8, 4, 3))
    best = impl.policy_iteration(transitions, rewards, 0.75)[0]
    best_q = impl.q_values(transitions, rewards, best, 0.75)
    q = QLearningRuns(transitions, rewards, seeds=2, gamma=gamma).run(100_000).table("q")
    assert ((q - best_q[:, None]).abs().max() < 0.05) == right
    runs = StormRuns(transitions, rewards, gamma=gamma).run(200_000)
    policy, q = runs.table("policy")[:, 0], runs.table("q")[:, 0]
    regret = (best - impl.policy_values(transitions, rewards, policy, 0.75)).max()
    assert (max(regret, ((policy * q).sum(-1) - best).abs().max()) < 0.1) == right


def test_bad_input_is_refused():
    transitions, rewards, start = mdps(2)
    for problem, cause in [
        ((transitions * 2, rewards), "transitions must be probabilities"),
        ((transitions * math.nan, rewards), "transitions must be probabilities"),
        ((transitions, rewards, -start), "start must be probabilities"),
        ((transitions, rewards / 0), "rewards must be finite"),
        ((transitions, rewards[:1]), "rewards"),
    ]:
        with pytest.raises(ValueError, match=cause):
            StormRuns(*problem)
    with pytest.raises(ValueError, match="not finite after"):
        StormRuns(transitions, rewards, critic_step=1000).run(5000)
