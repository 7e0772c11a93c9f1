"""Put a lab's tables in place of the networks of a Stable-Baselines3 or sb3-contrib model."""

from collections.abc import Callable
from typing import Any

from stable_baselines3.common.logger import Logger
from torch import Tensor, nn

from rlspec.auditing.lab.lab import Lab


class _Reshape(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, outputs: Tensor) -> Tensor:
        return self.function(outputs)


def plant(model: Any, lab: Lab) -> Any:
    """`model`, built with "MlpPolicy", now on the lab's tables. Subclasses work too."""
    policy = model.policy
    if hasattr(policy, "mlp_extractor"):
        _plant_on_policy(policy, lab)
    elif hasattr(policy, "critic"):
        _plant_actor_critic(policy, lab)
    elif hasattr(policy, "quantile_net"):
        # Theirs are [quantiles, actions], flattened.
        swapped = _Reshape(lambda x: x.transpose(1, 2).flatten(1))
        policy.quantile_net.quantile_net = nn.Sequential(lab.table("q"), swapped)
        policy.quantile_net_target.quantile_net = nn.Sequential(lab.table("q_target"), swapped)
        _retarget(policy, policy.quantile_net)
    elif hasattr(policy, "q_net"):
        policy.q_net.q_net, policy.q_net_target.q_net = lab.table("q"), lab.table("q_target")
        _retarget(policy, policy.q_net)
    else:
        raise ValueError(f"cannot plant tables in a {type(policy).__name__}")
    # The default logger makes a folder for every call of learn().
    model.set_logger(Logger(None, []))
    return model


def _retarget(owner: Any, trained: nn.Module) -> None:
    owner.optimizer.param_groups[0]["params"] = list(trained.parameters())


def _plant_on_policy(policy: Any, lab: Lab) -> None:
    policy.mlp_extractor.policy_net, policy.mlp_extractor.value_net = lab.table("policy"), lab.table("value")
    policy.action_net = policy.value_net = nn.Identity()
    if lab.continuous:
        policy._get_action_dist_from_latent = lambda x: policy.action_dist.proba_distribution(*x.chunk(2, -1))
    _retarget(policy, policy)


def _plant_actor_critic(policy: Any, lab: Lab) -> None:
    for critic, suffix in ((policy.critic, ""), (policy.critic_target, "_target")):
        critic.q_networks = [lab.table(role + suffix) for role in lab.options.critic_roles]
        for i, table in enumerate(critic.q_networks):
            setattr(critic, f"qf{i}", table)
    actor = policy.actor
    if hasattr(policy, "actor_target"):
        actor.mu, policy.actor_target.mu = lab.table("actor"), lab.table("actor_target")
    else:
        actor.latent_pi = lab.table("policy")
        actor.mu, actor.log_std = _Reshape(lambda x: x.chunk(2, -1)[0]), _Reshape(lambda x: x.chunk(2, -1)[1])
    _retarget(actor, actor)
    _retarget(policy.critic, policy.critic)
