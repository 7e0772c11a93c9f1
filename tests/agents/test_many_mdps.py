"""Many MDPs at once: both paths are held to the references, on draws worked out in Python integers."""

import math
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
import torch

from rlspec import impl, reference
from rlspec.impl.agents import many_mdps
from rlspec.impl.agents.many_mdps import QLearningRuns, StormRuns
from rlspec.impl.kernels.tabular import cpu, draws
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
    assert draws.uniforms(torch.tensor([0]), 0)[1].item() == (0xE220A8397B1DCDAF >> 40) / 2**24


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
@pytest.mark.parametrize(("gamma", "right"), [(0.75, True), pytest.param(0.7, False, marks=pytest.mark.slow)])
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


def test_by_default_there_is_one_run_on_each_mdp_from_a_uniform_start_and_the_seed_0():
    transitions, rewards, _ = mdps(2)
    q = QLearningRuns(transitions, rewards, gamma=0.5).run(0).run(30).table("q")
    assert q.shape == (2, 1, 3, 2)
    for seed in (0, 1):
        runs = QLearningRuns(transitions, rewards, torch.full((2, 3), 1 / 3), seeds=1, seed=seed, gamma=0.5)
        assert torch.equal(runs.run(30).table("q"), q) == (seed == 0)


def test_each_runs_first_state_has_a_draw_of_its_own():
    transitions, rewards, _ = mdps(1, states=8, actions=1)
    runs = QLearningRuns(transitions, rewards, seeds=6).run(1)
    first = [int(8 * splitmix(key, -5 + 3)) for key in runs.keys.tolist()]
    assert runs.table("visits")[0, :, :, 0].argmax(-1).tolist() == first


@pytest.mark.parametrize("kind", [QLearningRuns, StormRuns])
@pytest.mark.parametrize("fused", [True, False])
def test_tables_follow_the_rewards_dtype_and_device_but_not_their_layout(kind, fused):
    transitions, rewards, start = mdps(2)
    rewards -= 0.5
    expected = kind(transitions.float(), rewards.float(), start.float()).run(20).table("q")
    with torch.device("meta"):
        strided = (x.mT.contiguous().mT.requires_grad_() for x in (transitions, rewards.float(), start))
        runs = kind(*strided).run(20, fused=fused)
    torch.testing.assert_close(runs.table("q"), expected)


@pytest.mark.parametrize("kind", [QLearningRuns, StormRuns])
def test_the_kernel_is_the_default_and_a_call_takes_hundreds_of_steps(kind, monkeypatch):
    kernel = mock.Mock()
    for name in ("q_learning", "storm_ac"):
        monkeypatch.setattr(cpu, name, kernel)
    runs = kind(*mdps(2), **({"buffer": False} if kind is StormRuns else {}))
    runs.run(2, fused=False)
    assert kernel.call_count == 0
    runs.run(1000)
    assert kernel.call_count == 1
    # However many runs there are, a call takes 256 steps.
    monkeypatch.setattr(many_mdps, "_CHUNK_STEPS", 2)
    runs.run(256).run(257)
    assert (kernel.call_count, runs.steps) == (4, 1515)


def test_a_call_of_storms_kernel_takes_at_least_as_many_steps_as_its_buffer_holds(monkeypatch):
    monkeypatch.setattr(cpu, "storm_ac", kernel := mock.Mock())
    monkeypatch.setattr(many_mdps, "_CHUNK_STEPS", 600)
    StormRuns(*mdps(2), fraction=1).run(300 + 300 + 600 + 1200)
    assert kernel.call_count == 4


def test_storms_buffer_holds_the_fraction_as_it_is_written_in_decimal(monkeypatch):
    monkeypatch.setattr(torch.ops.rlspec, "storm_ac_runs", kernel := mock.Mock())
    for fraction in ("0.07", "0.070000001"):
        StormRuns(*mdps(1), fraction=float(fraction)).run(100)
        sizes = kernel.call_args.args[8]
        assert sizes.tolist() == [math.ceil(Fraction(fraction) * k) for k in range(1, 101)]


def test_a_draw_of_zero_leads_to_nothing_that_has_no_chance(monkeypatch):
    """Each step leads to state 2, and with gamma = 0 restarts from state 1, where action 0 does not pay."""
    monkeypatch.setattr(draws, "uniforms", lambda keys, step: torch.zeros(5, len(keys)))
    transitions, start = torch.eye(3)[2].expand(1, 3, 2, 3), torch.eye(3)[[1]]
    runs = QLearningRuns(transitions, torch.tensor([-1.0, 1.0]).expand(1, 3, 2), start, gamma=0, epsilon=0)
    assert runs.run(3, fused=False).table("visits").tolist() == [[[[0, 0], [1, 2], [0, 0]]]]


def test_probabilities_that_are_a_little_off_are_scaled_to_sum_to_1(monkeypatch):
    monkeypatch.setattr(draws, "uniforms", lambda keys, step: torch.full((5, len(keys)), 1 - 2**-24))
    transitions, rewards, start = mdps(1)
    runs = QLearningRuns(transitions * 0.99991, rewards, start * 0.99991)
    assert runs.run(3, fused=False).table("visits")[0, 0, -1].sum() == 3


T, R, START = mdps(2)
NOT_REWARDS = "^rewards must be finite float32 or float64 numbers, and not empty$"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"transitions": T * 1.0002}, "^transitions must be probabilities that sum to 1"),
        ({"transitions": T * math.nan}, "^transitions must be probabilities"),
        ({"transitions": T.long()}, "^transitions must be a floating-point tensor"),
        ({"transitions": T[..., :2]}, r"^transitions has axes \[M, S, A, S\]"),
        ({"start": torch.tensor([[1.5, -0.5, 0]] * 2)}, "^start must be probabilities"),
        ({"start": START.tolist()}, "^start must be a floating-point tensor"),
        ({"start": START[:, :2]}, r"^rewards has axes \[M, S, A\] .* but S is 2 in start"),
        ({"start": START[0]}, r"^start must have axes \[M, S\]"),
        ({"rewards": R / 0}, NOT_REWARDS),
        ({"rewards": R.half()}, NOT_REWARDS),
        ({"rewards": R[:0], "transitions": T[:0]}, NOT_REWARDS),
        ({"rewards": R.long()}, "^rewards must be a floating-point tensor"),
        ({"rewards": R[..., :1]}, r"^rewards has axes \[M, S, A\] .* but A is 2 in transitions"),
        ({"seeds": 0}, "^seeds must be an integer of at least 1"),
        ({"seed": -1}, "^seed must be an integer of at least 0"),
        ({"epsilon": 0.1}, "^there is no setting 'epsilon'"),
    ],
)
def test_bad_input_is_refused(change, cause):
    with pytest.raises(ValueError, match=cause):
        StormRuns(**{"transitions": T, "rewards": R} | change)


def test_bad_calls_are_refused():
    with pytest.raises(ValueError, match=r"^steps must be an integer of at least 0"):
        QLearningRuns(T, R).run(-1)
    with pytest.raises(LookupError, match=r"^there is no table 'policy'; there are: visits, q$"):
        QLearningRuns(T, R).table("policy")
    with pytest.raises(ValueError, match="not finite after 5,000 steps"):
        StormRuns(T, R, critic_step=1000).run(5000)
