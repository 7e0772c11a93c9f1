"""A lab's tables and transitions, as TorchRL's modules and tensordicts."""

# The library is optional, so its types are not read.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, misc"

from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType, TensorDictModule
from torch import nn
from torchrl.modules import IndependentNormal, OneHotCategorical, ProbabilisticActor, TanhNormal

from rlspec.auditing.lab.lab import N_ACTIONS


class Network(nn.Module):
    """TorchRL copies, stacks and swaps parameters under one module. So this one's only parameter says
    which of `roles` to call, and whether that table is held constant."""

    def __init__(self, lab, *roles, reshape=lambda x: x):
        super().__init__()
        self.which = nn.Parameter(torch.zeros(()))

        def look_up(which, *inputs):
            table = lab.table(roles[int(which.detach())])
            weight = table.weight if which.requires_grad else table.weight.detach()
            return torch.func.functional_call(table, {"weight": weight}, inputs)

        self.look_up, self.reshape = look_up, reshape

    def forward(self, *inputs):
        inputs = self.which, *inputs
        if any(map(torch._C._functorch.is_batchedtensor, inputs)):
            return self.reshape(_OneAtATime.apply(self.look_up, *inputs))
        return self.reshape(self.look_up(*inputs))


class _OneAtATime(torch.autograd.Function):
    """Under vmap, a loop. It runs beneath vmap, where ordinary autograd records it."""

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def vmap(info, axes, look_up, *inputs):
        slices = [
            [x] * info.batch_size if axis is None else x.unbind(axis)
            for x, axis in zip(inputs, axes[1:], strict=True)
        ]
        return torch.stack([look_up(*each) for each in zip(*slices, strict=True)]), 0


def numbered(loss):
    """Point each copy that the loss made of a Network at its own table: the online ones, then the targets."""
    for name, parameters in loss.named_children():
        for key, which in parameters.items(True, True) if name.endswith("_params") else ():
            if "which" in key:
                first = which.numel() * name.startswith("target_")
                which.data.copy_(torch.arange(first, first + which.numel()).reshape(which.shape))
    return loss


def module(network, *outputs, inputs=("observation",)):
    return TensorDictModule(network, list(inputs), list(outputs))


def critics(lab, output="state_action_value"):
    online = lab.options.critic_roles
    network = Network(lab, *online, *(f"{role}_target" for role in online))
    return module(network, output, inputs=("observation", "action")[: 1 + lab.continuous])


def value(lab):
    return module(Network(lab, "value"), "state_value")


def actor(lab):
    return module(Network(lab, "actor", "actor_target"), "action")


def policy(lab, one_hot=False, squashed=False):
    if lab.continuous:
        keys, distribution = ["loc", "scale"], TanhNormal if squashed else IndependentNormal
        network = Network(lab, "policy", reshape=lambda x: (x.chunk(2, -1)[0], x.chunk(2, -1)[1].exp()))
    else:
        keys, distribution = ["logits"], OneHotCategorical if one_hot else torch.distributions.Categorical
        network = Network(lab, "policy")
    return ProbabilisticActor(
        module(network, *keys),
        in_keys=keys,
        distribution_class=distribution,
        return_log_prob=True,
        default_interaction_type=InteractionType.RANDOM,
    )


def rollout(lab, one_hot=False, act=None):
    """`lab.steps` steps of one more environment, laid out as a collector lays them out."""
    env, rows, ended = lab.make_env(), list[Any](), True
    for _ in range(lab.steps):
        observation = env.reset()[0] if ended else rows[-1][2]
        allowed = lab.masks(observation).numpy().astype(np.int8) if lab.masked else None
        action = act(observation) if act else env.action_space.sample(allowed)
        rows.append((observation, action, *env.step(action)[:4]))
        ended = any(rows[-1][-2:])
    observations, actions, reached, rewards, terminated, truncated = (
        torch.from_numpy(np.array(column)) for column in zip(*rows, strict=True)
    )
    flags = {"terminated": terminated, "truncated": truncated, "done": terminated | truncated}
    columns = {name: x[:, None] for name, x in (flags | {"reward": rewards.float()}).items()}
    actions = nn.functional.one_hot(actions, N_ACTIONS) if one_hot else actions
    steps = TensorDict(
        {"observation": observations, "action": actions, "next": {"observation": reached, **columns}},
        [lab.steps],
    )
    for part in (steps, steps["next"]) * lab.masked:
        part["action_mask"] = lab.masks(part["observation"])
    return steps


def padded(batch):
    """With three more rows that belong to no step, masked as SliceSampler(pad_output=True) masks them."""
    padding = batch[:3].clone()
    padding.select("observation", ("next", "observation")).zero_()
    joined: Any = torch.cat([batch, padding])
    joined["collector", "mask"] = torch.arange(len(joined)) < len(batch)
    return joined


def descend(losses):
    torch.stack([loss for name, loss in losses.items() if name.startswith("loss")]).sum().backward()
