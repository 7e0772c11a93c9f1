"""Stochastic recursive momentum (STORM)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from rlspec.impl.precision import widened
from rlspec.impl.primitives import gathered
from rlspec.impl.validation import (
    check_alike,
    check_axes,
    check_flags,
    check_floating,
    check_indices,
    check_range,
    check_same_shape,
)

__all__ = ["Storm", "storm_actor_step", "storm_adaptive_step", "storm_critic_step", "storm_step"]


def storm_step(estimate: Tensor, new_grad: Tensor, old_grad: Tensor, nu: float) -> Tensor:
    """new_grad + (1 - nu) (estimate - old_grad), for tensors of any one shape."""
    check_alike(estimate=estimate, new_grad=new_grad, old_grad=old_grad)
    check_range("nu", nu, 0, 1)
    return torch.add(new_grad, widened(estimate) - old_grad, alpha=1 - nu).to(estimate.dtype)


def _schedule(before: Tensor, after: Tensor, k: float, w: float, c: float) -> tuple[Tensor, Tensor]:
    """The share of the old estimate to keep, and the step size, from the sums of squared gradients."""
    previous, newest = (k * (w + total).pow(-1 / 3) for total in (before, after))
    return (1 - c * previous.square()).clamp(min=0), newest


def _check_constants(w: float, c: float, **step_size: float) -> None:
    check_range("w", w, 0, open_low=True)
    for name, value in {**step_size, "c": c}.items():
        check_range(name, value, 0)


def storm_adaptive_step(
    params: Tensor,
    estimate: Tensor,
    new_grad: Tensor,
    old_grad: Tensor,
    sum_squares: Tensor,
    k: float,
    w: float,
    c: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The next (params, estimate, sum_squares). Start with estimate, old_grad and sum_squares all zero."""
    vectors = {"params": params, "estimate": estimate, "new_grad": new_grad, "old_grad": old_grad}
    check_floating(**vectors, sum_squares=sum_squares)
    check_same_shape(**vectors)
    check_axes(params=(params, "... N"), sum_squares=(sum_squares, "..."))
    _check_constants(w, c, k=k)
    total = sum_squares + widened(new_grad).square().sum(-1)
    keep, eta = _schedule(widened(sum_squares), total, k, w, c)
    direction = new_grad + keep[..., None] * (widened(estimate) - old_grad)
    moved = params - eta[..., None] * direction
    return moved.to(params.dtype), direction.to(estimate.dtype), total.to(sum_squares.dtype)


class Storm(Optimizer):
    """`storm_adaptive_step` as an optimiser. `lr` is the paper's k, and each group has its own gradient norm.

    `step(closure)` calls the closure twice, at the previous and at the current parameters. The closure
    computes the loss on one batch, calls `backward` and returns the loss. Both calls get the same numbers
    from torch's default generators, so dropout draws one mask. Its other effects, such as on batch-norm
    statistics, happen twice.
    """

    def __init__(self, params: ParamsT, lr: float = 0.1, w: float = 0.1, c: float = 100.0) -> None:
        # The sum lives in the group, since load_state_dict casts a parameter's state to its dtype.
        super().__init__(params, {"lr": lr, "w": w, "c": c, "sum_squares": 0.0})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        settings = self.defaults | param_group
        _check_constants(settings["w"], settings["c"], lr=settings["lr"])
        super().add_param_group(param_group)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step, and return the loss at the parameters before it."""
        if closure is None:
            raise ValueError("Storm.step needs a closure, to take one batch's gradient at two iterates")
        old_grads = self._previous_gradients(closure)
        loss = self._evaluate(closure)
        for group in self.param_groups:
            self._move(group, old_grads)
        return loss

    def _evaluate(self, closure: Callable[[], Any]) -> Any:
        self.zero_grad(set_to_none=True)
        # Autocast keeps its casts of the parameters, which have changed since.
        torch.clear_autocast_cache()
        with torch.enable_grad():
            loss = closure()
        for param in (param for group in self.param_groups for param in group["params"]):
            if param.grad is not None and (param.grad.is_sparse or param.is_complex()):
                raise ValueError("Storm takes neither sparse nor complex gradients")
        return loss

    def _previous_gradients(self, closure: Callable[[], Any]) -> dict[Tensor, Tensor]:
        current = {param: param.clone() for param, state in self.state.items() if state}
        if not current:
            return {}
        try:
            for param in current:
                param.copy_(self.state[param]["previous"])
            accelerated = {param.device for param in current if param.device.type != "cpu"}
            with torch.random.fork_rng(accelerated, device_type=next((x.type for x in accelerated), "cpu")):
                self._evaluate(closure)
        finally:
            for param, value in current.items():
                param.copy_(value)
        # Cloned, since a wrapper such as DistributedDataParallel may reuse a gradient's memory.
        return {param: param.grad.clone() for param in current if param.grad is not None}

    def _move(self, group: dict[str, Any], old_grads: dict[Tensor, Tensor]) -> None:
        for param in group["params"]:
            if param.grad is None:
                # Like torch's optimisers, leave it alone. Its estimate starts afresh with its next gradient.
                self.state.pop(param, None)
        params = [param for param in group["params"] if param.grad is not None]
        if not params:
            return
        added = torch.nn.utils.get_total_norm([widened(param.grad) for param in params]).square()
        before = torch.as_tensor(group["sum_squares"], dtype=added.dtype, device=added.device)
        group["sum_squares"] = before + added
        keep, eta = _schedule(before, group["sum_squares"], group["lr"], group["w"], group["c"])
        for param in params:
            direction = widened(param.grad)
            if state := self.state[param]:
                correction = widened(state["estimate"]) - old_grads.get(param, 0)
                direction = direction + keep.to(param.device) * correction
            state.update(previous=param.clone(), estimate=direction.to(param.dtype, copy=True))
            param.sub_(eta.to(param.device) * direction)


def _row(table: Tensor, index: Tensor, name: str = "states") -> Tensor:
    """table[..., state, :], as [..., 1, A]."""
    return widened(gathered(table, -2, index, name))


def _row_index(table: Tensor, states: Tensor) -> Tensor:
    return states.long()[..., None, None].expand(*states.shape, 1, table.shape[-1])


def storm_critic_step(
    q: Tensor,
    estimate: Tensor,
    old_q: Tensor,
    policy: Tensor,
    old_policy: Tensor,
    states: Tensor,
    actions: Tensor,
    rewards: Tensor,
    next_states: Tensor,
    terminated: Tensor,
    gamma: float,
    nu: float,
    beta: float,
) -> tuple[Tensor, Tensor]:
    """The next (q, estimate), for tables [..., S, A] and one sample [...] each. Start with nu = 1."""
    tables = {"q": q, "estimate": estimate, "old_q": old_q, "policy": policy, "old_policy": old_policy}
    indices = {"states": states, "actions": actions, "next_states": next_states}
    check_floating(**tables, rewards=rewards)
    check_indices(**indices)
    check_flags(terminated=terminated)
    check_same_shape(**tables)
    check_same_shape(rewards=rewards, terminated=terminated, **indices)
    check_axes(q=(q, "... S A"), rewards=(rewards, "..."))
    check_range("gamma", gamma, 0, 1)
    check_range("nu", nu, 0, 1)
    check_range("beta", beta, 0)
    taken, here, reached = actions.long()[..., None, None], _row_index(q, states), _row_index(q, next_states)

    def td_error(table: Tensor, choice: Tensor) -> Tensor:
        terms = _row(choice, reached, "next_states") * _row(table, reached, "next_states")
        ahead = terms.sum((-2, -1)).masked_fill(terminated, 0)
        return rewards + gamma * ahead - gathered(_row(table, here), -1, taken, "actions")[..., 0, 0]

    news = td_error(q, policy) - (1 - nu) * td_error(old_q, old_policy)
    decayed = ((1 - nu) * widened(estimate)).flatten(-2)
    pairs = (states.long() * q.shape[-1] + actions.long())[..., None]
    direction = decayed.scatter_add(-1, pairs, news[..., None].to(decayed.dtype)).view(q.shape)
    return q.add(direction, alpha=beta).to(q.dtype), direction.to(estimate.dtype)


def storm_actor_step(logits: Tensor, q: Tensor, states: Tensor, actions: Tensor, eta: float) -> Tensor:
    """The logits [..., S, A] after one sampled policy-gradient step each, with the advantage under `q`."""
    check_floating(logits=logits, q=q)
    check_indices(states=states, actions=actions)
    check_axes(logits=(logits, "... S A"), q=(q, "... S A"), states=(states, "..."), actions=(actions, "..."))
    check_range("eta", eta, 0)
    taken, index = actions.long()[..., None, None], _row_index(q, states)
    here, scores = _row(logits, index), _row(q, index)
    policy = here.softmax(-1)
    push = eta * (policy * (gathered(scores, -1, taken, "actions") - scores)).sum(-1, keepdim=True)
    moved = (here - push * policy).scatter_add(-1, taken, push)
    return logits.scatter(-2, index, moved.to(logits.dtype))
