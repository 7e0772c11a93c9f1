"""What the training loop asks of an agent, and when."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from rlspec.impl.agents import Agent, Progress, collect_dataset, train
from rlspec.impl.agents.config import Config
from rlspec.impl.agents.optimiser import NonFiniteError
from rlspec.impl.agents.spaces import Spaces
from tests.agents.helpers import Counting, refused
from tests.agents.textbook import Noise


class Diary(Agent):
    """Notes each call. It asks for `due` updates after every step, and update number `fails_at` diverges."""

    actions, learns = ("discrete",), ("online", "offline")
    due, fails_at = 0, None

    def build(self):
        self.calls, self.seen, self.updates = [], [], 0

    def greedy(self, observations):
        return np.ones(len(observations), int)

    def observe(self, step):
        self.calls.append(("observe", self.steps, self.progress))
        self.seen.append(step)
        return self.due

    def update(self):
        self.updates += 1
        if self.updates == self.fails_at:
            raise NonFiniteError("the loss is nan")
        self.calls.append(("update", self.progress))
        return {"count": self.updates} | ({"once": 1} if self.updates == 1 else {})

    def remember(self, dataset):
        self.calls.append(("remember", dataset["actions"].tolist()))

    def interrupt(self):
        self.calls.append("interrupt")


def diary(env, seed=0, **attributes):
    agent = Diary(Spaces.of(env), Config(), seed=seed)
    vars(agent).update(attributes)
    return agent


def logged():
    return collect_dataset(Counting(), 2, lambda _: np.array([1]))


def hook_times(envs, steps, **options):
    env, times = [Counting() for _ in range(envs)], []
    train(diary(env), env, steps, hook=lambda x: times.append((x.updates, x.steps)), **options)
    return times


def test_it_learns_offline_and_then_online():
    agent = diary(env := Counting(), due=2, steps=10)
    progress = train(
        agent, env, 2, dataset=logged(), offline_updates=2, hook=lambda _: agent.calls.append("hook")
    )
    assert agent.calls == [
        ("remember", [1, 1]), ("update", 0), ("update", 0.5), "hook",
        ("observe", 11, 0), ("update", 0), ("update", 0),
        ("observe", 12, 0.5), ("update", 0.5), ("update", 0.5), "interrupt", "hook",
    ]  # fmt: skip
    assert progress == Progress(steps=2, updates=6, returns=[2], metrics={"count": 6, "once": 1})
    assert (env.taken, [step["next_observations"].item() for step in agent.seen]) == ([6, 6], [1, 2])


def test_with_nothing_asked_it_does_nothing():
    agent = diary(env := Counting())
    assert (train(agent, env), agent.calls) == (Progress(0, 0, [], {}), [])


def test_steps_are_counted_over_all_environments_and_rounded_up():
    agent = diary(env := [Counting() for _ in range(3)])
    assert train(agent, env, 4).steps == 6
    assert agent.calls == [("observe", 3, 0), ("observe", 6, 0.75), "interrupt"]


def test_the_hook_is_called_past_each_multiple_and_at_the_end_of_each_phase():
    assert hook_times(3, 20, every=4) == [(0, 6), (0, 9), (0, 12), (0, 18), (0, 21)]
    both = hook_times(1, 4, dataset=logged(), offline_updates=5, every=2)
    assert both == [(2, 0), (4, 0), (5, 0), (5, 2), (5, 4)]
    assert hook_times(1, 0, dataset=logged(), offline_updates=1002) == [(1000, 0), (1002, 0)]


def test_a_hook_that_returns_true_stops_all_training():
    agent = diary(env := Counting())
    assert train(agent, env, 9, hook=lambda progress: progress.steps == 2, every=1).steps == 2
    assert agent.calls[2:] == ["interrupt"]
    progress = train(agent, env, 9, dataset=logged(), offline_updates=9, hook=lambda _: True, every=3)
    assert (progress.updates, progress.steps) == (3, 0)


@pytest.mark.parametrize("steps", [2, 3])
def test_divergence_says_how_far_it_came_and_ends_the_episode_even_on_the_last_step(steps):
    agent = diary(env := Counting(), due=1, fails_at=2)
    with refused(
        "Diary stopped after 2 steps and 1 updates: the loss is nan. "
        "Check that the rewards and observations are finite, or lower the learning rate",
        NonFiniteError,
    ):
        train(agent, env, steps)
    assert agent.calls[-1] == "interrupt"


def test_a_hook_that_raises_ends_the_episode_at_once():
    agent = diary(env := Counting())
    with pytest.raises(ZeroDivisionError) as held:
        train(agent, env, 9, hook=lambda _: 1 / 0, every=1)
    # The error still holds the loop's frame, so this is not the garbage collector's doing.
    assert held.tb
    assert agent.calls[-1] == "interrupt"


def test_each_call_meets_new_episodes_that_follow_from_the_agents_seed():
    def starts(seed):
        agent = diary(env := Noise(discrete=True), seed)
        for _ in range(2):
            train(agent, env, 1)
        return [step["observations"][0, 0] for step in agent.seen]

    assert starts(0) == starts(0)
    assert len({*starts(0), *starts(1)}) == 4


@pytest.mark.parametrize(
    ("learns", "work", "message"),
    [
        ("online", {"steps": -1}, "steps must be an integer of at least 0, got -1"),
        ("online", {"offline_updates": 0.5}, "offline_updates must be an integer of at least 0, got 0.5"),
        ("online", {"every": 0}, "every must be an integer of at least 1, got 0"),
        ("online", {"steps": 1}, "steps need an environment"),
        ("online", {"dataset": {}}, "Diary learns from its own steps only, and takes no dataset"),
        ("offline", {"offline_updates": 1}, "offline updates need a dataset"),
        ("offline", {"steps": 1}, "Diary learns from a dataset only, and takes no steps in an environment"),
    ],
)
def test_work_that_cannot_be_done_is_refused(learns, work, message):
    with refused(message):
        train(diary(Counting(), learns=(learns,)), **work)


def test_other_environments_are_refused_before_anything_is_learned():
    agent = diary(Counting())
    with refused("the agent was made for 1 environments, not 2"):
        train(agent, [Counting(), Counting()], 1, dataset=logged(), offline_updates=1)
    with refused("expected observations ... but the environment has ... and Discrete(3)"):
        train(agent, Counting(Discrete(3)), 1)
    assert agent.calls == []
