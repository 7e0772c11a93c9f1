"""Q-learning and STORM actor-critic on many small MDPs, with many seeds each, at once."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from rlspec.impl.agents.config import Config
from rlspec.impl.agents.optimiser import NonFiniteError
from rlspec.impl.agents.q_learning import QLearningConfig, q_update
from rlspec.impl.agents.storm_ac import StormConfig, storm_tables, storm_update
from rlspec.impl.kernels.tabular import draws
from rlspec.impl.kernels.tabular.operator import STORM_TABLES, has_body
from rlspec.impl.validation import check_axes, check_count, check_floating

# Steps over all runs: few enough between two chances to interrupt.
_CHUNK_STEPS = 1 << 23


def _edges(name: str, probabilities: Tensor) -> Tensor:
    """Cumulative sums that end at exactly 1."""
    sums = probabilities.detach().cumsum(-1)
    if not (probabilities.amin() >= 0 and (sums[..., -1] - 1).abs().amax() < 1e-4):
        raise ValueError(f"{name} must be probabilities that sum to 1 along the last axis")
    return sums.div_(sums[..., -1:].clone()).contiguous()


def _pick(edges: Tensor, u: Tensor) -> Tensor:
    return (edges <= u[:, None]).sum(-1)


class _Runs[C: Config](ABC):
    """`seeds` runs on each of M MDPs: transitions [M,S,A,S], rewards [M,S,A] and start [M,S], or uniform.

    Each run follows its own policy, and restarts with probability 1 - gamma after each step. So in the long
    run it visits states by their discounted occupancy. Tables take the device and dtype of `rewards`.
    """

    Config: ClassVar[type[Config]]

    def __init__(
        self,
        transitions: Tensor,
        rewards: Tensor,
        start: Tensor | None = None,
        *,
        seeds: int = 1,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        check_floating(transitions=transitions, rewards=rewards)
        check_axes(transitions=(transitions, "M S A S"), rewards=(rewards, "M S A"))
        check_count("seeds", seeds)
        check_count("seed", seed, 0)
        if not rewards.numel() or rewards.dtype.itemsize < 4 or not rewards.isfinite().all():
            raise ValueError("rewards must be finite float32 or float64 numbers, and not empty")
        if start is None:
            start = torch.full_like(rewards[..., 0], 1 / rewards.shape[1])
        check_floating(start=start)
        check_axes(start=(start, "M S"), rewards=(rewards, "M S A"))
        self.config: C = self.Config.of(settings)  # type: ignore[assignment]
        self._edges = _edges("transitions", transitions.to(rewards)).flatten(1, 2)
        self._start = _edges("start", start.to(rewards))
        self._rewards = rewards.detach().clone(memory_format=torch.contiguous_format)
        self._mdps = torch.arange(len(rewards), device=rewards.device).repeat_interleave(seeds)
        keys = np.random.SeedSequence(seed).generate_state(len(self._mdps), np.uint64).view(np.int64)
        self.keys = torch.tensor(keys, device=rewards.device)
        self._first_states = _pick(self._start[self._mdps], draws.uniforms(self.keys, -1)[draws.START])
        self.reset()

    def reset(self) -> Self:
        """Forget all that was learned. The same samples follow."""
        self.steps, self._states = 0, self._first_states.clone()
        self._tables = self._new_tables(self._rewards.new_zeros(len(self.keys), *self._rewards.shape[1:]))
        return self

    def run(self, steps: int, *, fused: bool = True) -> Self:
        """Take more steps in every run: by a kernel if `fused`, else a step at a time by the operators."""
        check_count("steps", steps, 0)
        end = self.steps + steps
        while self.steps < end:
            count = min(end - self.steps, self._chunk())
            self._advance(count, fused and has_body(self._rewards))
            self.steps += count
        if not math.isfinite(self._tables["q"].sum()):
            raise NonFiniteError(f"a table is not finite after {self.steps:,} steps; lower the step sizes")
        return self

    def table(self, name: str) -> Tensor:
        """A copy of a table, such as "q", as [M, seeds, S, A]."""
        if name not in self._tables:
            raise LookupError(f"there is no table {name!r}; there are: {', '.join(self._tables)}")
        return self._tables[name].view(len(self._rewards), -1, *self._rewards.shape[1:]).clone()

    @abstractmethod
    def _new_tables(self, zeros: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def _advance(self, count: int, fused: bool) -> None: ...

    def _chunk(self) -> int:
        return max(_CHUNK_STEPS // len(self.keys), 256)

    def _walk(self) -> tuple[Tensor, ...]:
        return self._edges, self._rewards, self._start, self.keys, self._states

    def _move(self, actions: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        """Take `actions`, and return the pairs taken and the states reached."""
        pairs = self._states * self._rewards.shape[-1] + actions
        reached = _pick(self._edges[self._mdps, pairs], u[draws.NEXT_STATE])
        restarts = _pick(self._start[self._mdps], u[draws.START])
        self._states = torch.where(u[draws.RESTART] < self.config.gamma, reached, restarts)
        return pairs, reached

    def _samples(self, pairs: Tensor, reached: Tensor) -> dict[str, Tensor]:
        states, actions = pairs // self._rewards.shape[-1], pairs % self._rewards.shape[-1]
        return {
            "states": states,
            "actions": actions,
            "rewards": self._rewards[self._mdps, states, actions],
            "next_states": reached,
            "terminated": torch.zeros_like(reached, dtype=torch.bool),
        }


class QLearningRuns(_Runs[QLearningConfig]):
    """`q-learning` on many MDPs. Its tables are `q` and `visits`. A tie goes to the lowest action."""

    Config = QLearningConfig

    def _new_tables(self, zeros: Tensor) -> dict[str, Tensor]:
        return {"visits": zeros.long(), "q": zeros.fill_(self.config.initial)}

    def _advance(self, count: int, fused: bool) -> None:
        config, q, visits = self.config, self._tables["q"], self._tables["visits"]
        if fused:
            numbers = config.gamma, config.epsilon, config.step_size, config.slowing
            torch.ops.rlspec.q_learning_runs(*self._walk(), q, visits, self.steps, count, *numbers)
            return
        runs = torch.arange(len(q), device=q.device)
        for step in range(self.steps, self.steps + count):
            u = draws.uniforms(self.keys, step)
            random, greedy = (u[draws.ACTION] * q.shape[-1]).long(), q[runs, self._states].argmax(-1)
            actions = torch.where(u[draws.EXTRA] < config.epsilon, random, greedy)
            q_update(q, visits, self._samples(*self._move(actions, u)), config)


class StormRuns(_Runs[StormConfig]):
    """`storm-ac` on many MDPs. Its tables include `q`, `estimate`, `logits` and `policy`."""

    Config = StormConfig

    def _new_tables(self, zeros: Tensor) -> dict[str, Tensor]:
        self._log = zeros.new_empty(len(zeros), 0, 2, dtype=torch.int32)
        return storm_tables(zeros)

    def _chunk(self) -> int:
        """At least the buffer's length, so that copying it costs a constant a step."""
        return max(super()._chunk(), self._log.shape[1])

    def _advance(self, count: int, fused: bool) -> None:
        config, tables = self.config, self._tables
        rates, sizes = config.schedule(self.steps, count), self._buffer_sizes(count)
        log = self._log.new_empty(len(self._log), self._log.shape[1] + count, 2)
        log[:, :-count] = self._log
        if fused:
            own = [tables[name] for name in STORM_TABLES], log
            schedule = (torch.as_tensor(x, device=log.device) for x in (rates, sizes))
            torch.ops.rlspec.storm_ac_runs(*self._walk(), *own, *schedule, self.steps, config.gamma)
        else:
            runs = torch.arange(len(log), device=log.device)
            for t, size in enumerate(sizes.tolist()):
                u, newest = draws.uniforms(self.keys, self.steps + t), log.shape[1] - count + t
                actions = _pick(tables["policy"][runs, self._states, :-1].cumsum(-1), u[draws.ACTION])
                fresh = self._move(actions, u)
                log[:, newest] = torch.stack(fresh, -1)
                replayed = log[runs, newest - (u[draws.EXTRA] * size).long()].long().unbind(-1)
                storm_update(tables, self._samples(*fresh), self._samples(*replayed), config.gamma, rates[t])
        self._log = log[:, -int(sizes[-1]) :].clone()

    def _buffer_sizes(self, count: int) -> np.ndarray:
        seen = np.arange(self.steps + 1, self.steps + count + 1)
        # Rounded first, since 0.07 * 100 is a little over 7.
        sizes = np.ceil(np.round(self.config.fraction * self.config.buffer * seen, 9))
        return np.maximum(sizes, 1).astype(np.int64)
