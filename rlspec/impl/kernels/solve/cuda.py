"""Launch the Triton bodies: a program for each MDP."""

from typing import Any

import torch
from torch import Tensor

from rlspec.impl.kernels.launcher import start
from rlspec.impl.kernels.solve import triton_body
from rlspec.impl.precision import widened
from rlspec.impl.validation import check_axes, check_same_shape

# Loads are this many elements wide if the number of states allows.
ALIGN = 4
# By the padded number of states. Picking out a pivot's row costs each warp alike, so fewer are quicker.
WARPS = {16: 1, 32: 1, 64: 2, 128: 8}


def policy_values(transitions: Tensor, rewards: Tensor, policy: Tensor, gamma: float) -> Tensor:
    check_same_shape(rewards=rewards, policy=policy)
    values = rewards.new_empty(rewards.shape[:-1], dtype=torch.float64)
    _launch(triton_body.policy_values, (transitions, rewards, policy), (values,), gamma)
    return values


def search(
    transitions: Tensor, rewards: Tensor, gamma: float, goal: float, direct: bool, alpha: float
) -> tuple[Tensor, ...]:
    if alpha:
        raise ValueError(f"alpha must be 0 on CUDA, got {alpha}")
    values = rewards.new_empty(rewards.shape[:-1], dtype=torch.float64)
    outputs = values, torch.empty_like(values, dtype=torch.int64), values.new_empty((*rewards.shape[:-2], 4))
    _launch(triton_body.search, (transitions, rewards), outputs, gamma, goal, int(direct))
    return outputs


def _launch(body: Any, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...], *numbers: float) -> None:
    transitions, rewards = inputs[:2]
    check_axes(transitions=(transitions, "... S A S"), rewards=(rewards, "... S A"))
    if rewards.device != transitions.device:
        raise ValueError(f"rewards is on {rewards.device}, but transitions is on {transitions.device}")
    n_states, n_actions = rewards.shape[-2:]
    size, align = max(1 << (n_states - 1).bit_length(), min(WARPS)), 1 if n_states % ALIGN else ALIGN
    arrays = *[widened(x).contiguous() for x in inputs], *outputs
    sizes = n_states // align, n_actions
    start(body, outputs[0].numel() // n_states, arrays, (*numbers, *sizes), (size, align), WARPS[size])
