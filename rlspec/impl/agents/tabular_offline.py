"""Three tabular backups on a fixed log: naive, limited to seen actions, and penalised by counts."""

import math
from typing import ClassVar, Literal

import torch
from torch import Tensor

from rlspec import impl
from rlspec.impl.agents.base import Metrics
from rlspec.impl.agents.collector import Steps
from rlspec.impl.agents.config import Config, Unit, Weight
from rlspec.impl.agents.optimiser import finite
from rlspec.impl.agents.spaces import Array
from rlspec.impl.agents.tabular import Samples, TabularAgent

Backup = Literal["naive", "seen", "penalty"]


class SweepConfig(Config):
    """An update is one sweep of the log, from a table filled with `initial`.

    It sets each logged pair to the mean of its targets, and so converges to the log's fixed point. With a
    `step_size` it instead takes the steps one by one, in order, which weights a pair's last steps most.
    """

    initial: float = 0.0
    step_size: Unit | None = None


class PenaltyConfig(SweepConfig):
    weight: Weight = 1.0


class Log:
    """Logged samples, and the sweeps of a table [S,A] over them."""

    def __init__(self, samples: Samples, n_states: int, n_actions: int) -> None:
        self.samples = samples
        self.counts = impl.log_counts(samples["states"], samples["actions"], n_states, n_actions)
        # Steps that differ only in their reward have one mean target between them.
        pairs = samples["states"] * n_actions + samples["actions"]
        codes = (pairs * n_states + samples["next_states"]) * 2 + samples["terminated"]
        codes, groups, repeats = codes.unique(return_inverse=True, return_counts=True)  # type: ignore[no-untyped-call]
        self._pairs, self._reached, self._ended = (
            codes // (2 * n_states),
            codes // 2 % n_states,
            codes % 2 == 1,
        )
        self._rewards = groups.bincount(samples["rewards"]) / repeats
        self._counts = self.counts.flatten()[self._pairs]
        self._shares = repeats.double() / self._counts

    def mean_sweep(self, q: Tensor, backup: Backup, gamma: float, weight: float = 0.0) -> Tensor:
        rewards, next_q, ended, seen = self._rewards, q[self._reached], self._ended, self.counts > 0
        if backup == "seen":
            targets = impl.offline_backup_seen(rewards, next_q, seen[self._reached], ended, gamma)
        elif backup == "penalty":
            targets = impl.offline_backup_penalty(rewards, next_q, self._counts, ended, gamma, weight)
        else:
            targets = impl.offline_backup_naive(rewards, next_q, ended, gamma)
        means = q.new_zeros(q.numel()).index_add_(0, self._pairs, self._shares * targets)
        return torch.where(seen, means.view_as(q), q)

    def ordered_sweep(
        self, q: Tensor, backup: Backup, gamma: float, step_size: float, weight: float = 0.0
    ) -> Tensor:
        """Each step waits for the last, so this runs on the host."""
        from rlspec.impl.kernels.tabular.numba_body import sweep_in_order

        log = {name: column.cpu().numpy() for name, column in self.samples.items()}
        table, counts = q.cpu().clone(), self.counts.cpu().numpy()
        if backup == "penalty":
            log["rewards"] = log["rewards"] - weight / counts[log["states"], log["actions"]] ** 0.5
        sweep_in_order(
            table.numpy(), (counts > 0) | (backup != "seen"), **log, gamma=gamma, step_size=step_size
        )
        return table.to(q.device)


def eligible(q: Tensor, counts: Tensor, backup: Backup) -> Tensor:
    """The values that the policy chooses among. Under `seen`, a state that the log lacks is worth 0."""
    if backup != "seen":
        return q
    return q.masked_fill(counts == 0, -math.inf).masked_fill(counts.sum(-1, keepdim=True) == 0, 0)


class Naive(TabularAgent[SweepConfig]):
    """Tabular Q-learning on a log. Its max also reads actions that the log never took."""

    Config = SweepConfig
    learns = ("offline",)
    default_steps = 1000
    backup: ClassVar[Backup] = "naive"

    def build(self) -> None:
        tables = self.tables(q=self.table(self.config.initial), counts=self.table().long())
        self.q, self.counts = tables["q"], tables["counts"]
        self.log: Log | None = None

    def remember(self, dataset: Steps) -> None:
        """A further dataset is appended to the log."""
        samples = self.samples(dataset)
        if self.log:
            samples = {name: torch.cat([self.log.samples[name], x]) for name, x in samples.items()}
        self.log = Log(samples, *self.q.shape)
        self.counts.copy_(self.log.counts)

    def observe(self, step: Steps) -> int:
        raise ValueError(f"{type(self).__name__} learns from a dataset only")

    def greedy(self, observations: Array) -> Array:
        return eligible(self.q, self.counts, self.backup)[self.states(observations)].argmax(-1).cpu().numpy()

    def values(self, observations: Array) -> Array:
        return eligible(self.q, self.counts, self.backup)[self.states(observations)].amax(-1).cpu().numpy()

    def update(self) -> Metrics:
        if self.log is None:
            raise ValueError("an update needs a dataset")
        config, weight = self.config, getattr(self.config, "weight", 0.0)
        if config.step_size is None:
            swept = self.log.mean_sweep(self.q, self.backup, config.gamma, weight)
        else:
            swept = self.log.ordered_sweep(self.q, self.backup, config.gamma, config.step_size, weight)
        change = finite("change of the table", (swept - self.q).abs().amax())
        self.q.copy_(swept)
        return {"change": change}


class Seen(Naive):
    """Tabular Q-learning on a log, whose max and policy cover only the actions logged in each state."""

    backup = "seen"


class Penalty(Naive):
    """Tabular Q-learning on a log, with each target lowered by weight / sqrt(the pair's count)."""

    Config = PenaltyConfig
    backup = "penalty"
