"""What an audit finds besides a wrong gradient: bad noise, a leak between losses, a hang, a dead process."""

import json
import time

import pytest
import torch
from torch.distributions import Normal
from typer.testing import CliRunner

import rlspec
from rlspec.cli import app
from tests.auditing.blind.dqn import DQN, variant
from tests.auditing.blind.faulty_dqn import FAULTY, storing
from tests.auditing.blind.others import SAC, TD3


def smoothing(draw):
    def noise(self, a):
        return (draw(a) * self.lab.target_noise).clamp(-self.lab.noise_clip, self.lab.noise_clip)

    return "td3", variant(TD3, noise=noise)


def sampling(draw):
    """The log-probability is right for the action, however it was drawn."""

    def sample(self, s):
        mean, log_std = self.actor(s).chunk(2, -1)
        u = mean + log_std.exp() * draw(mean)
        return u.tanh(), (Normal(mean, log_std.exp()).log_prob(u) - self.squash_term(u)).sum(1)

    return "sac", variant(SAC, draw=sample)


@pytest.mark.parametrize(
    ("family", "draw", "words"),
    [
        (smoothing, torch.rand_like, "is not normal"),
        pytest.param(smoothing, lambda a: torch.randn_like(a) / 4, "is not normal", marks=pytest.mark.slow),
        pytest.param(
            smoothing, lambda a: torch.randn_like(a[:, :1]), "in every dimension", marks=pytest.mark.slow
        ),
        pytest.param(sampling, torch.zeros_like, "is zero", marks=pytest.mark.slow),
        pytest.param(sampling, torch.rand_like, "is not normal", marks=pytest.mark.slow),
        pytest.param(sampling, lambda a: torch.randn_like(a[0]), "for every row", marks=pytest.mark.slow),
    ],
)
def test_noise_that_is_shared_or_misshapen_is_wrong(family, draw, words):
    kind, agent = family(draw)
    report = rlspec.audit(agent.one_update, kind, raises=False)
    assert (report.verdict, report.aspect) == ("wrong", "noise")
    assert words in report.problem


@pytest.mark.slow
def test_an_agent_may_draw_the_same_noise_in_every_case():
    kind, agent = smoothing(lambda a: torch.randn(a.shape, generator=torch.Generator().manual_seed(0)))
    rlspec.audit(agent.one_update, kind)


def clear_after_the_step(self, loss):
    loss.backward()
    self.optimiser.step()
    self.optimiser.zero_grad()


def one_loss(freeze):
    def train(self):
        b = self.collate(self.sample())
        loss = self.loss(b)
        for q in self.critics:
            q.requires_grad_(not freeze)
        loss = loss + self.actor_loss(b)
        for q in self.critics:
            q.requires_grad_(True)
        loss.backward()
        for optimiser in self.optimisers:
            optimiser.step()

    return variant(TD3, train=train)


@pytest.mark.parametrize("agent", [variant(TD3, descend=clear_after_the_step, updates=2), one_loss(False)])
def test_the_actors_loss_must_not_train_the_critic(agent):
    assert "leaves gradient on q1" in rlspec.audit(agent.one_update, "td3", raises=False).problem


def test_one_loss_for_both_passes_if_the_actor_meets_a_frozen_critic():
    rlspec.audit(one_loss(True).one_update, "td3")


@pytest.mark.parametrize(
    "agent",
    [
        variant(target=lambda self, b: DQN.target(self, b).clamp(-1000, 1000)),
        storing(lambda self, step: step._replace(s=step.s.astype(int), s2=step.s2.astype(int))),
    ],
    ids=["target clamped far out", "observations cast to integers"],
)
def test_a_fault_that_small_round_numbers_hide_is_wrong(agent):
    assert rlspec.audit(agent.one_update, "dqn", raises=False).verdict == "wrong"


@pytest.mark.slow
def test_a_row_without_gradient_keeps_its_own_next_action():
    """Each transition is in the batch twice, with other noise, and the second time it has no weight."""
    agent = variant(
        TD3,
        sample=lambda self: self.memory * 2,
        distance=lambda self, p, y: (p - y).chunk(2)[0].square().mean(),
    )
    rlspec.audit(agent.one_update, "td3")


def test_a_hang_is_a_crash_and_is_not_repeated():
    calls = []

    def one_update(lab):
        calls.append(lab)
        time.sleep(60)

    report = rlspec.audit(one_update, "dqn", timeout=0.1, raises=False)
    assert (report.verdict, len(calls)) == ("crashed", 1)
    assert "did not return within 0.1 s" in report.problem


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("os._exit(3)", "with status 3"),
        pytest.param(
            "signal.signal(signal.SIGALRM, signal.SIG_IGN); time.sleep(60)", "killed", marks=pytest.mark.slow
        ),
    ],
)
def test_the_command_outlives_the_agent(body, words, tmp_path):
    path = tmp_path / "agent.py"
    path.write_text(f"import os, signal, time\ndef one_update(lab):\n    {body}\n")
    result = CliRunner().invoke(app, ["audit", f"{path}:one_update", "dqn", "--timeout", "1", "--json"])
    report = json.loads(result.stdout)
    assert (result.exit_code, report["verdict"]) == (1, "crashed")
    assert words in report["problem"]


def test_a_fault_with_a_counterexample_mdp_points_to_it():
    report = rlspec.audit(FAULTY["time-out is terminal"].one_update, "dqn", raises=False)
    assert str(report).endswith("What it costs: rlspec refute time-out-as-terminal")


def test_transitions_that_are_never_trained_on_are_called_lost():
    report = rlspec.audit(FAULTY["terminal steps dropped"].one_update, "dqn", raises=False)
    assert "this is not chance" in report.problem


def test_a_buffer_that_takes_nothing_once_it_is_full_is_no_pass():
    agent = variant(store=lambda self, x: len(self.memory) < self.lab.capacity and self.memory.append(x))
    report = rlspec.audit(agent.one_update, "dqn", raises=False)
    assert report.verdict == "unchecked"
    assert "the last third collected" in report.problem


def test_a_crash_names_its_case():
    report = rlspec.audit(lambda lab: 1 / 0, "dqn", raises=False)
    assert "lab.steps = 8, lab.gamma = 0.5" in str(report)
    assert "..T..L.." in str(report)


def clear_before_the_step(self, loss):
    loss.backward()
    self.optimiser.zero_grad()
    self.optimiser.step()


def optimising(table="q", **options):
    return lambda self: torch.optim.Adam(getattr(self, table).parameters(), **options)


def step_with_a_closure(self, loss):
    self.optimiser.zero_grad()
    self.optimiser.step(loss.backward)


def step_and_reset(self, loss):
    DQN.descend(self, loss)
    torch.nn.init.normal_(self.q.weight)


def negated(self, b):
    return -DQN.loss(self, b)


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        (variant(descend=clear_before_the_step), "never applied"),
        (variant(make_optimiser=optimising("q_target")), "never applied"),
        (variant(make_optimiser=optimising(maximize=True)), "wrong sign"),
    ],
    ids=["cleared before the step", "the target is optimised", "the loss is maximised"],
)
def test_a_right_gradient_that_is_lost_or_reversed_by_the_step_is_wrong(agent, words):
    report = rlspec.audit(agent.one_update, "dqn", raises=False)
    assert report.verdict == "wrong"
    assert words in report.problem


@pytest.mark.parametrize(
    "agent",
    [
        variant(make_optimiser=optimising(maximize=True), loss=negated, updates=2),
        variant(make_optimiser=optimising(lr=0), descend=clear_after_the_step),
        variant(make_optimiser=optimising(lr=0), descend=step_with_a_closure, updates=2),
        variant(descend=step_and_reset),
    ],
    ids=["an objective is maximised", "no learning rate", "a closure", "the network is reset"],
)
def test_an_unusual_step_passes(agent):
    rlspec.audit(agent.one_update, "dqn")


def test_a_pass_says_so_if_no_step_was_taken():
    report = rlspec.audit(variant(descend=lambda self, loss: loss.backward()).one_update, "dqn")
    assert "the optimiser's step" in str(report)


@pytest.mark.parametrize("declared", [{"gamma": 0}, {"without": ["termination", "truncation"]}], ids=str)
def test_a_declaration_that_rules_out_the_hard_cases_is_no_pass(declared):
    report = rlspec.audit(FAULTY["time-out is terminal"].one_update, "dqn", raises=False, **declared)
    assert report.verdict == "unchecked"
