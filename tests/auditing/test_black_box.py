"""The black-box audit, on tabular learners with and without faults."""

import json
import random
import time
from fractions import Fraction
from functools import partial
from itertools import combinations

import numpy as np
import pytest
from typer.testing import CliRunner

import rlspec
from rlspec.auditing.black_box.probes import SEPARATION, TOLERANCE, distance, probes, suspects
from rlspec.cli import app

audit = partial(rlspec.audit_black_box, raises=False, steps=600)


def episodes(env, steps, choose):
    while steps > 0:
        state, episode, ended = int(env.reset()[0].argmax()), [], False
        while not ended:
            action = choose(state)
            seen, reward, terminated, truncated, _ = env.step(action)
            episode.append((state, action, reward, reached := int(seen.argmax()), terminated, truncated))
            state, ended = reached, terminated or truncated
        steps -= len(episode)
        yield episode


def q_learner(fault=None, n=1, rate=lambda visits: 0.5, period=1, start=0.0, epsilon=1.0, polyak=1.0):
    def train(env, gamma, steps):
        q = [[start] * 2 for _ in range(env.observation_space.shape[0])]
        target, visits = [row[:] for row in q], [[0, 0] for _ in q]
        gamma = {"0.99": 0.99, "squared": gamma**2}.get(fault, gamma)

        def choose(s):
            return random.randrange(2) if random.random() < epsilon else q[s].index(max(q[s]))

        for count, episode in enumerate(episodes(env, steps, choose), 1):
            for t, (s, a, *_) in enumerate(episode):
                window = episode[t : t + n]
                reached, terminated, truncated = window[-1][3:]
                ends = {
                    "time-out": terminated or truncated,
                    "both": terminated and not truncated,
                    "unmasked": False,
                    "leak": False,
                }
                if (fault == "reset" and truncated) or (fault == "leak" and terminated):
                    reached = 0
                row = target[s if fault == "same-state" else reached]
                ahead = {
                    "same-action": row[a],
                    "min": min(row),
                    "floor": max(0, *row),
                    "batch": max(map(max, target)),
                    "sarsa": epsilon * sum(row) / 2 + (1 - epsilon) * max(row),
                }.get(fault, max(row))
                paid = sum(gamma**k * step[2] for k, step in enumerate(window))
                paid = {"doubled": 2 * paid, "bonus": paid + 0.1}.get(fault, paid)
                discount = gamma ** (1 if fault == "once" else len(window))
                visits[s][a] += 1
                goal = paid + discount * ahead * (not ends.get(fault, terminated))
                q[s][a] += rate(visits[s][a]) * (goal - q[s][a])
            if count % period == 0:
                target = [[y + polyak * (x - y) for x, y in zip(*rows)] for rows in zip(q, target)]  # noqa: B905
        return lambda observations: observations @ np.array(q)

    return train


def critic(fault=None, lam=0.9, rate=0.3):
    def train(make_env, gamma, steps, seed):
        env = make_env()
        v = np.zeros(env.observation_space.shape[0])
        for episode in episodes(env, steps, lambda state: seed % 2):
            advantage, old = 0, v.copy()
            for s, _, reward, reached, terminated, truncated in reversed(episode):
                ahead = old[0 if fault == "reset" and truncated else reached]
                over = terminated or (fault == "time-out" and truncated)
                advantage = reward + gamma * ahead * (not over) - old[s] + gamma * lam * advantage
                v[s] += rate * advantage
        return lambda observations: observations @ v

    return train


@pytest.mark.parametrize("window", [5, 6, 12])
def test_the_probes_separate_every_known_fault_exactly(window):
    known = suspects(window, True)
    assert {x.name for found in known.values() for x in found} == {
        *("terminal-bootstraps", "terminal-unpaid", "flag-inverted", "same-state", "batch-maximum"),
        *(
            "leaks-into-next-episode",
            "discounted-once",
            "time-out-as-terminal",
            "bootstrap-from-next-episode",
        ),
        *("time-out-wins", "same-action", "actions-averaged", "minimises", "max-starts-at-zero"),
    }
    for probe in probes(window, True):
        for suspect in known[probe.name]:
            gap = distance(suspect.values, probe.exact)
            assert isinstance(gap, Fraction)
            assert gap >= SEPARATION
        for first, second in combinations(known[probe.name], 2):
            assert distance(first.values, second.values) > 2 * TOLERANCE, (first.name, second.name)


def test_the_loop_by_hand():
    # V(s1) = 1 + V(s2)/2 and V(s2) = V(s1)/2. Without the last bootstrap, V(s2) = 0.
    assert [row[0] for row in probes(5, False)[1].exact] == [Fraction(-1, 3), Fraction(4, 3), Fraction(2, 3)]
    [cut] = [x for x in suspects(5, True)["loop"] if x.name == "time-out-as-terminal"]
    assert [row[0] for row in cut.values] == [Fraction(-1, 2), 1, 0]


@pytest.mark.parametrize(
    "options",
    [{}, {"n": 3}, {"start": 5.0}, {"period": 40}, {"epsilon": 0.3}, {"rate": lambda visits: visits**-0.6}],
)
def test_a_correct_q_learner_passes(options):
    assert audit(q_learner(**options), "q").verdict == "passed"


@pytest.mark.parametrize("lam", [0, 0.9, 1])
def test_a_correct_critic_passes(lam):
    assert audit(critic(lam=lam), "value").verdict == "passed"


@pytest.mark.parametrize(
    ("fault", "options", "name"),
    [
        ("time-out", {}, "time-out-as-terminal"),
        ("time-out", {"n": 3}, "time-out-as-terminal"),
        ("reset", {}, "bootstrap-from-next-episode"),
        ("both", {}, "time-out-wins"),
        ("unmasked", {}, "terminal-bootstraps"),
        ("leak", {}, "leaks-into-next-episode"),
        ("0.99", {}, "wrong-discount"),
        ("squared", {}, "wrong-discount"),
        ("once", {"n": 3}, "discounted-once"),
        ("same-state", {}, "same-state"),
        ("same-action", {}, "same-action"),
        ("min", {}, "minimises"),
        ("floor", {}, "max-starts-at-zero"),
        ("batch", {}, "batch-maximum"),
        ("sarsa", {"epsilon": 0.5}, "on-policy"),
        ("doubled", {}, None),
        ("bonus", {}, None),
    ],
)
def test_a_faulty_q_learner_is_wrong(fault, options, name):
    report = audit(q_learner(fault, **options), "q")
    assert (report.verdict, report.fault) == ("wrong", name)


@pytest.mark.parametrize(
    ("fault", "name"), [("time-out", "time-out-as-terminal"), ("reset", "bootstrap-from-next-episode")]
)
def test_a_faulty_critic_is_wrong(fault, name):
    with pytest.raises(
        rlspec.CheckFailed, match=r"On the loop, V\(s2\) settles at .*, exactly 2/3"
    ) as failure:
        rlspec.audit_black_box(critic(fault), "ppo", steps=300)
    assert json.loads(json.dumps(failure.value.report.to_json()))["fault"] == name


SLOW = {
    "frozen target": {"period": 10**6},
    "frozen target, long window": {"period": 10**6, "n": 5},
    "frozen target, warm start": {"period": 10**6, "n": 5, "start": 1.0},
    "frozen target, optimistic start": {"period": 10**6, "start": 5.0},
    "rare target": {"period": 300},
    "creeping target": {"polyak": 1e-3},
    "tiny rate": {"rate": lambda visits: 1e-6},
    "harmonic rate": {"rate": lambda visits: 0.5 / visits},
    "rate that dies": {"rate": lambda visits: 0.2 * 0.96**visits},
    "no exploration": {"epsilon": 0.0},
    "divergent": {"rate": lambda visits: 3.0},
}


@pytest.mark.parametrize("name", SLOW)
def test_an_unconverged_correct_learner_is_unchecked(name):
    report = audit(q_learner(**SLOW[name]), "q", max_steps=4800)
    assert report.verdict == "unchecked"
    assert "has not settled" in report.problem


def test_a_slow_learner_on_a_faults_fixed_point_is_not_blamed():
    learner, loop = q_learner(period=10**6, n=8), probes(8, True)[1]
    values = learner(loop.mdp.to_gymnasium(observations="one_hot", time_limit=loop.time_limit), 0.5, 600)(
        np.eye(3)
    )
    assert values[:, 0] == pytest.approx([-0.5, 1, 0])  # as if a time-out were a termination
    assert audit(learner, "q", n_step=8, max_steps=2400).verdict == "unchecked"


def test_a_nearly_greedy_pass_says_what_it_missed():
    assert "on-policy" in str(audit(q_learner("sarsa", epsilon=0.05), "q", steps=2400).not_covered)
    assert "on-policy" not in str(audit(q_learner(), "q").not_covered)


def test_an_agent_that_never_steps_is_unchecked():
    report = audit(lambda env, gamma, steps: lambda observations: observations.sum(1), "value")
    assert report.verdict == "unchecked"
    assert "Only 0 steps" in str(report)


def test_an_exception_is_a_crash():
    report = audit(lambda env, gamma, steps: 1 / 0, "q")
    assert report.verdict == "crashed"
    assert "ZeroDivisionError" in report.problem
    assert "on the corridor" in str(report)


def test_a_hang_names_its_task():
    def ignores_time_outs(env, gamma, steps):
        env.reset()
        while not env.step(0)[2]:
            pass
        return q_learner()(env, gamma, steps)

    report = audit(ignores_time_outs, "q", timeout=0.5)
    assert (report.verdict, report.problem) == ("crashed", "It did not return within 0.5 s, the timeout.")
    assert "on the loop, with gamma = 1/2, steps = 600" in str(report)


def test_the_learned_function_is_timed_too_and_a_longer_run_gets_longer():
    report = audit(
        lambda env, gamma, steps: lambda observations: time.sleep(60), "q", steps=4000, timeout=0.025
    )
    assert "within 0.1 s" in report.problem


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("time.sleep(60)", "within 0.2 s"),
        ("ctypes.string_at(0)", "by SIGSEGV"),
        pytest.param("sum(range(10**14))", "killed", marks=pytest.mark.slow),
    ],
)
def test_the_command_outlives_the_agent(body, words, tmp_path):
    path = tmp_path / "agent.py"
    path.write_text(f"import ctypes, time\ndef train(env, gamma, steps):\n    {body}\n")
    options = ["--black-box", "--timeout", "0.2", "--follows", "steps=50"]
    result = CliRunner().invoke(app, ["audit", f"{path}:train", "q", *options])
    assert result.exit_code == 1
    assert words in result.stdout
    assert "on the corridor, with gamma = 4/5, steps = 50" in result.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [(["sb3"], "is for FILE:FUNCTION"), (["agent.py:train", "q", "--follows", "double=True"], "not double")],
)
def test_the_command_refuses_what_a_black_box_does_not_take(words, message):
    with pytest.raises(ValueError, match=message):
        CliRunner().invoke(app, ["audit", *words, "--black-box"], catch_exceptions=False)


@pytest.mark.parametrize(
    ("train", "kind", "options", "message"),
    [
        (q_learner(), "sac", {}, "no black-box kind"),
        (q_learner(), "value", {}, r"shape \[7\], not \[7, 2\]"),
        (q_learner(), "q", {"steps": 0}, "steps must be"),
        (q_learner(), "q", {"max_steps": 700}, "max_steps must be"),
        (q_learner(), "q", {"n_step": 0}, "n_step is"),
        (q_learner(), "q", {"timeout": "1"}, "timeout is"),
        (None, "q", {}, "train is a function"),
        (lambda env, steps: None, "q", {}, "must take gamma"),
        (lambda env, gamma, steps, rate: None, "q", {}, "rate"),
        (lambda env, gamma, steps: None, "q", {}, "train returns a function"),
    ],
)
def test_bad_arguments_name_their_cause(train, kind, options, message):
    with pytest.raises((ValueError, LookupError), match=message):
        audit(train, kind, **options)
