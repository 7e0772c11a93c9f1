"""An agent's weights and settings as an .npz file, which loads without running any code."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlspec.files import write_atomically
from rlspec.impl.agents.base import Agent
from rlspec.impl.agents.registry import agent_class, name_of
from rlspec.impl.agents.spaces import Envs, Spaces
from rlspec.impl.validation import check_count
from rlspec.npz import read_arrays

_HEADER, _VERSION = "rlspec-agent", 1


def save_agent(path: str | Path, agent: Agent[Any]) -> None:
    """Enough to act and evaluate. Buffers and the optimisers' moments are not saved."""
    header = {
        "version": _VERSION,
        "agent": name_of(agent),
        "seed": int(agent.seed),
        "steps": agent.steps,
        "settings": agent.config.model_dump(),
    }
    arrays = {name: tensor.numpy(force=True) for name, tensor in agent.networks.state_dict().items()}
    arrays[_HEADER] = np.array(json.dumps(header))
    write_atomically(Path(path), lambda file: np.savez(file, **arrays))


def load_agent(path: str | Path, env: Envs, *, device: str = "cpu") -> Agent[Any]:
    """The saved agent, for `env`. Its target networks start as copies of the loaded ones."""
    arrays = read_arrays(path)
    try:
        header = json.loads(str(arrays.pop(_HEADER)))
        version, name, seed = header["version"], header["agent"], header["seed"]
        steps, settings = header["steps"], dict(header["settings"])
        check_count("steps", steps, 0)
        weights = {key: torch.from_numpy(array) for key, array in arrays.items()}
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"cannot read {path}: it is not an agent that rlspec saved") from None
    if version != _VERSION:
        raise ValueError(f"cannot read {path}: its version is {version!r}, and this rlspec reads {_VERSION}")
    kind = agent_class(str(name))
    agent = kind(Spaces.of(env), kind.Config.of(settings), seed=seed, device=device)
    try:
        agent.load_weights(weights)
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise ValueError(f"the weights in {path} do not fit this environment: {cause}") from None
    agent.steps = steps
    return agent
