"""TorchRL's replay buffers, samplers and target updaters."""

# The library is optional, so its types are not read.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, misc"

import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, PrioritizedSampler, ReplayBuffer, SliceSampler
from torchrl.objectives import HardUpdate, LossModule, SoftUpdate

from rlspec.adapters.subjects import buffer, quietly

_NAMES = {
    "observations": "observation",
    "actions": "action",
    "rewards": ("next", "reward"),
    "next_observations": ("next", "observation"),
    "terminated": ("next", "terminated"),
    "truncated": ("next", "truncated"),
}


class Replay:
    """Several environments lie along the first axis of a two-dimensional storage."""

    def __init__(self, capacity, envs=1, sampler=None):
        self.envs = envs
        self.buffer = ReplayBuffer(
            storage=LazyTensorStorage(capacity * envs, ndim=min(envs, 2)), sampler=sampler
        )

    def __len__(self):
        return len(self.buffer)

    def add(self, **step):
        self.extend(**{name: value[None] for name, value in step.items()})

    def extend(self, **steps):
        data = TensorDict(
            {_NAMES[name]: torch.from_numpy(x) for name, x in steps.items()}, steps["rewards"].shape
        )
        data["next", "done"] = data["next", "terminated"] | data["next", "truncated"]
        for name in ("reward", "terminated", "truncated", "done"):
            data["next", name] = data["next", name].unsqueeze(-1)
        with quietly("torchrl"):
            self.buffer.extend(data[:, 0] if self.envs == 1 else data.permute(1, 0))

    def sample(self, batch_size):
        return _renamed(self.buffer.sample(batch_size))

    def state_dict(self):
        return self.buffer.state_dict()

    def load_state_dict(self, state):
        self.buffer.load_state_dict(state)


class Slices(Replay):
    def __init__(self, capacity, envs, length, cache_values=False):
        sampler = SliceSampler(
            slice_len=length, end_key=("next", "done"), truncated_key=None, cache_values=cache_values
        )
        super().__init__(capacity, envs, sampler)
        self.length = length

    def sample(self, batch_size):
        return _renamed(self.buffer.sample(batch_size * self.length).reshape(batch_size, self.length))


class Prioritised(Replay):
    def __init__(self, capacity, alpha, beta, within_buffer=False):
        super().__init__(
            capacity, 1, PrioritizedSampler(capacity, alpha, beta, max_priority_within_buffer=within_buffer)
        )

    def sample(self, batch_size):
        data, info = self.buffer.sample(batch_size, return_info=True)
        # The weight of a batch of one comes with no axis.
        return _renamed(data) | {"indices": info["index"], "weights": info["priority_weight"].reshape(-1)}

    def update_priorities(self, indices, priorities):
        self.buffer.update_priority(torch.from_numpy(indices), torch.from_numpy(priorities))


class Target:
    def __init__(self, online, updater, **options):
        self.loss = _Holder()
        self.loss.convert_to_functional(online, "network", create_target_params=True)
        self.step = updater(self.loss, **options).step

    def target(self):
        with self.loss.target_network_params.to_module(self.loss.network):
            return self.loss.network()


class _Holder(LossModule):
    network: torch.nn.Module
    network_params: TensorDict
    target_network_params: TensorDict


def _renamed(data):
    return {ours: data[theirs] for ours, theirs in _NAMES.items()}


def cached_slices(capacity, envs, length):
    return Slices(capacity, envs, length, cache_values=True)


def prioritised_within_buffer(capacity, alpha, beta):
    return Prioritised(capacity, alpha, beta, within_buffer=True)


def soft(online, tau):
    return Target(online, SoftUpdate, tau=tau)


def hard(online, period):
    return Target(online, HardUpdate, value_network_update_interval=period)


BUFFERS = (
    buffer("ReplayBuffer", Replay, "ring"),
    buffer("SliceSampler", Slices, "sequence", starts="episode-first"),
    buffer("SliceSampler", cached_slices, "sequence", {"cache_values": True}, starts="episode-first"),
    buffer("SoftUpdate", soft, "target", buffers="own", tau=[0.25, 0.005]),
    buffer("HardUpdate", hard, "target", buffers="own"),
)
PRIORITISED = (
    buffer("PrioritizedSampler", Prioritised, "prioritised"),
    buffer(
        "PrioritizedSampler",
        prioritised_within_buffer,
        "prioritised",
        {"max_priority_within_buffer": True},
        new="stored",
    ),
)
