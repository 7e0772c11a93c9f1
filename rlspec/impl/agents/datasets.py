"""Logged transitions: six arrays with one row a step, in the environment's own units."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space

from rlspec.files import reading, write_atomically
from rlspec.impl.agents.collector import Collector, Policy, Steps
from rlspec.impl.agents.spaces import Array, Env, Spaces
from rlspec.impl.validation import check_count
from rlspec.npz import read_arrays

FIELDS = ("observations", "actions", "rewards", "next_observations", "terminated", "truncated")


def collect_dataset(
    env: Env, steps: int, policy: Policy | None = None, *, epsilon: float = 0.0, seed: int = 0
) -> Steps:
    """Log `policy`, such as `agent.act`, with a share `epsilon` of uniform actions. With none, all are."""
    check_count("steps", steps)
    if not 0 <= epsilon <= 1:
        raise ValueError(f"epsilon must lie in [0, 1], got {epsilon}")
    collector, rng = Collector(env, seed), np.random.default_rng([seed, 1])
    spaces, rows = collector.spaces, []
    for _ in range(steps):
        if policy is None or rng.random() < epsilon:
            rows.append(collector.step(spaces.random_actions(rng, 1)))
        else:
            rows.append(collector.step(policy(collector.observations)))
    dataset = {name: np.concatenate([row[name] for row in rows]) for name in FIELDS}
    dataset["actions"] = spaces.to_env(dataset["actions"])
    dataset["truncated"][-1] |= ~dataset["terminated"][-1]
    if isinstance(space := spaces.observations, Discrete):
        for name in ("observations", "next_observations"):
            dataset[name] = dataset[name].argmax(-1) + space.start
    return dataset


def save_dataset(path: str | Path, dataset: Mapping[str, Any]) -> None:
    arrays: dict[str, Any] = _checked(dataset)
    write_atomically(Path(path), lambda file: np.savez_compressed(file, **arrays))


def load_dataset(path: str | Path) -> Steps:
    arrays = read_arrays(path)
    with reading(Path(path)):
        return _checked(arrays)


def encoded(dataset: Mapping[str, Any], spaces: Spaces) -> Steps:
    """The dataset in an agent's units.

    A row that the next one does not continue is marked truncated, so that no window runs across the gap.
    """
    steps = _checked(dataset)
    for name in ("observations", "next_observations"):
        _check_within(name, steps[name], spaces.observations, spaces.observation_size)
        if isinstance(spaces.observations, Discrete):
            steps[name] = spaces.encode(steps[name].ravel())
        else:
            steps[name] = steps[name].astype(np.float32).reshape(len(steps[name]), -1)
    _check_within("actions", steps["actions"], spaces.actions, spaces.action_size)
    if isinstance(box := spaces.actions, Box):
        rows = steps["actions"].reshape(-1, *box.shape)
        if not np.allclose(rows, rows.clip(box.low, box.high), atol=1e-5):
            raise ValueError(f"the dataset has actions outside {box}")
    steps["actions"] = spaces.from_env(steps["actions"].ravel() if spaces.discrete else steps["actions"])
    steps["rewards"] = steps["rewards"].astype(np.float32)
    gaps = np.append((steps["next_observations"][:-1] != steps["observations"][1:]).any(-1), True)
    steps["truncated"] = steps["truncated"] | (gaps & ~steps["terminated"])
    return steps


def _checked(dataset: Mapping[str, Any]) -> Steps:
    if missing := [name for name in FIELDS if name not in dataset]:
        raise ValueError(f"the dataset lacks {', '.join(missing)}")
    steps = {name: np.asarray(dataset[name]) for name in FIELDS}
    rows = steps["rewards"].size
    if not rows:
        raise ValueError("the dataset is empty")
    for name, array in steps.items():
        if array.shape[:1] != (rows,):
            raise ValueError(f"the dataset has {rows} rewards, but {name} has shape {array.shape}")
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise ValueError(f"the dataset's {name} must be finite numbers")
    for name in ("terminated", "truncated"):
        if steps[name].size != rows or not np.isin(steps[name], (0, 1)).all():
            raise ValueError(f"the dataset's {name} must be one flag a row")
        steps[name] = steps[name].astype(bool).ravel()
    return steps | {"rewards": steps["rewards"].ravel()}


def _check_within(name: str, array: Array, space: Space[Any], size: int) -> None:
    if isinstance(space, Discrete):
        if array[0].size != 1 or not np.isin(array, space.start + np.arange(space.n)).all():
            raise ValueError(f"the dataset's {name} are not all in {space}")
    elif array[0].size != size:
        raise ValueError(f"the dataset's {name} have {array[0].size} numbers a row, and {space} has {size}")
