"""The one training loop: offline, online, or the first and then the second."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rlspec.impl.agents.base import Agent, Metrics
from rlspec.impl.agents.collector import Collector
from rlspec.impl.agents.datasets import encoded
from rlspec.impl.agents.optimiser import NonFiniteError
from rlspec.impl.agents.spaces import Envs
from rlspec.impl.validation import check_count

# Yields how much of it is done, and whether that is all.
_Phase = Generator[tuple[int, bool], None, None]


@dataclass
class Progress:
    """How far one `train` call has come: each episode's total reward, and the latest update's metrics."""

    steps: int = 0
    updates: int = 0
    returns: list[float] = field(default_factory=list)
    metrics: Metrics = field(default_factory=dict)


def train(
    agent: Agent[Any],
    env: Envs | None = None,
    steps: int = 0,
    *,
    dataset: Mapping[str, Any] | None = None,
    offline_updates: int = 0,
    hook: Callable[[Progress], bool | None] | None = None,
    every: int = 1000,
) -> Progress:
    """Make `offline_updates` updates on `dataset`, then take `steps` steps in `env`, learning as they come.

    Steps are counted over all environments. `hook` is called after every `every` offline updates or steps,
    and at the end of each phase. Training stops when it returns True.
    """
    check_count("steps", steps, 0)
    check_count("offline_updates", offline_updates, 0)
    check_count("every", every)
    name = type(agent).__name__
    if steps and "online" not in agent.learns:
        raise ValueError(f"{name} learns from a dataset only, and takes no steps in an environment")
    if dataset is not None and "offline" not in agent.learns:
        raise ValueError(f"{name} learns from its own steps only, and takes no dataset")
    if offline_updates and dataset is None:
        raise ValueError("offline updates need a dataset")
    progress, phases = Progress(), []
    if offline_updates:
        phases.append(_offline(agent, offline_updates, progress))
    if steps:
        phases.append(_online(agent, _collector(agent, env), steps, progress))
    if dataset is not None:
        agent.remember(encoded(dataset, agent.spaces))
    try:
        for phase in phases:
            due = every
            for done, last in phase:
                if hook and (done >= due or last):
                    due = done - done % every + every
                    if hook(progress):
                        return progress
    except NonFiniteError as error:
        raise NonFiniteError(
            f"{name} stopped after {progress.steps:,} steps and {progress.updates:,} updates: {error}. "
            "Check that the rewards and observations are finite, or lower the learning rate"
        ) from None
    finally:
        for phase in phases:
            phase.close()
    return progress


def _collector(agent: Agent[Any], env: Envs | None) -> Collector:
    if env is None:
        raise ValueError("steps need an environment")
    collector = Collector(env, agent.new_seed())
    agent.spaces.check(collector.envs)
    if len(collector.envs) != agent.spaces.envs:
        raise ValueError(
            f"the agent was made for {agent.spaces.envs} environments, not {len(collector.envs)}"
        )
    return collector


def _offline(agent: Agent[Any], updates: int, progress: Progress) -> _Phase:
    for done in range(updates):
        agent.progress = done / updates
        _update(agent, progress)
        yield done + 1, done + 1 == updates


def _online(agent: Agent[Any], collector: Collector, steps: int, progress: Progress) -> _Phase:
    count, progress.returns = len(collector.envs), collector.returns
    try:
        while progress.steps < steps:
            agent.progress = progress.steps / steps
            step = collector.step(agent.act(collector.observations))
            agent.steps += count
            progress.steps += count
            for _ in range(agent.observe(step)):
                _update(agent, progress)
            if progress.steps < steps:
                yield progress.steps, False
    finally:
        # However the steps end, and before the last hook, which must see the agent as it will be left.
        agent.interrupt()
    yield progress.steps, True


def _update(agent: Agent[Any], progress: Progress) -> None:
    progress.metrics.update(agent.update())
    progress.updates += 1
