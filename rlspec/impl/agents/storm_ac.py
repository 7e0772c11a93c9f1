"""Single-timescale actor-critic with STORM momentum (Kumar et al. 2026), in part reconstructed."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from rlspec import impl
from rlspec.impl.agents.base import Metrics
from rlspec.impl.agents.config import Config, Positive, Unit, Weight
from rlspec.impl.agents.optimiser import finite
from rlspec.impl.agents.spaces import Array
from rlspec.impl.agents.tabular import Samples, StepwiseAgent, Tables


class StormConfig(Config):
    """At step k both step sizes have shrunk by (1 + k / delay)^-power.

    With `momentum`, nu = min(1, forgetting / (k + delay)). With `buffer`, the critic's sample is drawn from
    the newest `fraction` of all samples so far.
    """

    actor_step: Weight = 0.1
    critic_step: Weight = 0.3
    power: Unit = 0.5
    delay: Positive = 100.0
    momentum: bool = True
    forgetting: Positive = 1000.0
    buffer: bool = True
    fraction: Annotated[float, Field(gt=0, le=1)] = 0.1

    def schedule(self, first: int, count: int) -> Array:
        """Rows of (eta, beta, nu). There is no estimate to keep at step 0."""
        k = np.arange(first, first + count)
        shrunk = (1 + k / self.delay) ** -self.power
        nu = np.where(self.momentum & (k > 0), np.minimum(1, self.forgetting / (k + self.delay)), 1)
        return np.stack([self.actor_step * shrunk, self.critic_step * shrunk, nu], -1)


def storm_tables(zeros: Tensor) -> dict[str, Tensor]:
    """A uniform policy, and a critic of zeros."""
    uniform = {name: torch.full_like(zeros, 1 / zeros.shape[-1]) for name in ("policy", "old_policy")}
    return {name: zeros.clone() for name in ("q", "estimate", "old_q", "logits")} | uniform


def storm_update(
    tables: dict[str, Tensor], fresh: Samples, replayed: Samples, gamma: float, rates: Array
) -> None:
    """One step in place, for tables [..., S, A]. The actor and the critic both read the old tables."""
    eta, beta, nu = rates.tolist()
    now = {name: table for name, table in tables.items() if name != "logits"}
    q, estimate = impl.storm_critic_step(**now, **replayed, gamma=gamma, nu=nu, beta=beta)
    logits = impl.storm_actor_step(tables["logits"], tables["q"], fresh["states"], fresh["actions"], eta)
    tables["old_q"].copy_(tables["q"])
    tables["old_policy"].copy_(tables["policy"])
    for name, table in {"q": q, "estimate": estimate, "logits": logits, "policy": logits.softmax(-1)}.items():
        tables[name].copy_(table)


class StormAC(StepwiseAgent[StormConfig]):
    """Tabular actor-critic whose critic has STORM momentum and a buffer of recent samples."""

    Config = StormConfig

    def build(self) -> None:
        super().build()
        self.state = self.tables(**storm_tables(self.table()))
        self.buffer = impl.RecentBuffer(
            self.config.fraction, device=self.device, dtype=torch.float64, seed=self.new_seed()
        )
        # Saved with the tables, so that a loaded agent goes on with the step sizes it had reached.
        self._updates = self.network("clock", lambda: Tables(updates=self.tensor(0))).get_buffer("updates")

    def probabilities(self, observations: Array) -> Array:
        return self.state["policy"][self.states(observations)].cpu().numpy()

    def greedy(self, observations: Array) -> Array:
        actions: Array = self.probabilities(observations).argmax(-1)
        return actions

    def values(self, observations: Array) -> Array:
        return (self.state["policy"] * self.state["q"]).sum(-1)[self.states(observations)].cpu().numpy()

    def act(self, observations: Array) -> Array:
        edges = self.probabilities(observations)[:, :-1].cumsum(-1)
        actions: Array = (edges <= self.rng.random((len(edges), 1))).sum(-1)
        return actions

    def update(self) -> Metrics:
        fresh = replayed = self.waiting.popleft()
        if self.config.buffer:
            self.buffer.add(**fresh)
            replayed = self.buffer.sample(1)
        tables = {name: table[None] for name, table in self.state.items()}
        rates = self.config.schedule(int(self._updates), 1)[0]
        storm_update(tables, fresh, replayed, self.config.gamma, rates)
        self._updates += 1
        return {"estimate_norm": finite("critic's estimate", self.state["estimate"].norm())}
