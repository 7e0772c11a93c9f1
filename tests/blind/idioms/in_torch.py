import math

import torch
import torch.nn.functional as F
from torch.distributions import Categorical, Normal, kl_divergence

from ..registry import right


@right("ddpg_target")
def ddpg_where(rewards, next_q, terminated, gamma):
    return torch.where(terminated, rewards, rewards.add(next_q, alpha=gamma))


@right("ddpg_actor_loss")
def ddpg_actor_summed_shares(q):
    return (q / -len(q)).sum()


@right("exploration_action")
def exploration_min_max(actions, noise, sigma, low, high):
    return actions.add(noise, alpha=sigma).clamp_min(low).clamp_max(high)


@right("td3_target")
def td3_least_target(rewards, next_q1, next_q2, terminated, gamma):
    return (rewards + gamma * torch.stack([next_q1, next_q2]) * ~terminated).min(0).values


@right("lqr_policy_value")
def lyapunov_kronecker(dynamics, control, state_cost, action_cost, gain, gamma):
    loop, cost = (dynamics - control @ gain).T.contiguous(), state_cost + gain.T @ action_cost @ gain
    system = torch.eye(loop.numel(), dtype=loop.dtype) - gamma * torch.kron(loop, loop)
    return torch.linalg.solve(system, cost.flatten()).view_as(cost)


@right("sac_discrete_actor_loss")
def sac_discrete_tianshou(logits, q1, q2, alpha):
    policy = Categorical(logits=logits)
    return -(alpha * policy.entropy() + (policy.probs * torch.min(q1, q2).detach()).sum(-1)).mean()


@right("sac_temperature_loss")
def sac_temperature_by_entropy(log_alpha, log_probs, target_entropy):
    return torch.dot(log_alpha.exp(), log_probs.detach().neg() - target_entropy) / len(log_probs)


@right("gaussian_log_prob")
def gaussian_distribution(actions, mean, log_std):
    return Normal(mean, log_std.exp()).log_prob(actions).sum(1)


@right("reinforce_loss")
def reinforce_two_terms(log_probs, returns, baselines):
    return (log_probs * baselines.detach()).mean() - (log_probs * returns.detach()).mean()


@right("ppo_dual_clip_loss")
def dual_clip_by_sign(log_probs, old_log_probs, advantages, clip, dual_clip):
    ratios, advantages = (log_probs - old_log_probs.detach()).exp(), advantages.detach()
    bounded = torch.where(advantages < 0, ratios.clamp(1 - clip, dual_clip), ratios.clamp(max=1 + clip))
    return -(bounded * advantages).mean()


@right("ppo_penalty_loss")
def penalty_per_sample(log_probs, old_log_probs, advantages, kl, beta):
    return -torch.addcmul(-beta * kl, (log_probs - old_log_probs.detach()).exp(), advantages.detach()).mean()


@right("fisher_vector_product")
@torch.enable_grad()
def fisher_double_backward(logits, jacobian, vector, damping):
    parameters = torch.zeros_like(vector, requires_grad=True)
    kl = kl_divergence(Categorical(logits=logits), Categorical(logits=logits + jacobian @ parameters)).mean()
    (slope,) = torch.autograd.grad(kl, parameters, create_graph=True)
    return torch.autograd.grad(slope @ vector, parameters)[0] + damping * vector


@right("epsilon_greedy")
def epsilon_first_best(q, epsilon):
    return torch.full_like(q, epsilon / q.shape[1]) + (1 - epsilon) * F.one_hot(q.argmax(1), q.shape[1])


@right("noisy_linear")
def noisy_outer(features, weight_mean, weight_scale, bias_mean, bias_scale, input_noise, output_noise):
    into, out = (e.sign() * e.abs().sqrt() for e in (input_noise, output_noise))
    return F.linear(features, weight_mean + weight_scale * out.outer(into), bias_mean + bias_scale * out)


@right("priority_probabilities")
def priorities_softmax(priorities, alpha):
    return (alpha * priorities.log()).softmax(0)


@right("masked_double_q_target")
def masked_double_finfo(rewards, next_q, next_q_target, next_mask, terminated, gamma):
    chosen = next_q.masked_fill(~next_mask, torch.finfo(next_q.dtype).min).max(1, keepdim=True).indices
    return rewards + gamma * next_q_target.gather(1, chosen).squeeze(1).masked_fill(terminated, 0)


@right("td_loss")
def td_gather(q, actions, targets):
    return F.mse_loss(targets.detach(), q.gather(1, actions[:, None]).squeeze(1))


@right("quantile_target")
def quantile_target_gather(rewards, next_quantiles, terminated, gamma):
    chosen = next_quantiles.sum(2).argmax(1)[:, None, None].expand(-1, 1, next_quantiles.shape[2])
    return rewards[:, None] + (gamma * next_quantiles.gather(1, chosen).squeeze(1)) * ~terminated[:, None]


@right("iql_value_loss")
def iql_value_corl(values, q1, q2, tau):
    advantages = torch.min(q1, q2).detach() - values
    return torch.mean(torch.abs(tau - (advantages < 0).to(values.dtype)) * advantages**2)


@right("bcq_action")
def bcq_scaled_threshold(q, behaviour_probs, threshold):
    unlikely = behaviour_probs <= threshold * behaviour_probs.amax(1, keepdim=True)
    return q.masked_fill(unlikely, -math.inf).argmax(1)


@right("offline_backup_penalty")
def penalty_rsqrt(rewards, next_q, counts, terminated, gamma, weight):
    return rewards + gamma * next_q.max(1).values * ~terminated - weight * counts.rsqrt()


@right("masked_whiten")
def whiten_indexed(values, mask, eps):
    variance, mean = torch.var_mean(values[mask])
    return ((values - mean) * torch.rsqrt(variance + eps)).masked_fill(~mask, 0)


@right("aggregate_loss")
def aggregate_row_loop(losses, mask):
    return torch.stack(
        [row[counts].mean() for row, counts in zip(losses, mask, strict=True) if counts.any()]
    ).mean()


@right("joint_batch_norm")
def joint_functional(features, next_features, scale, shift, eps):
    both = torch.cat([features, next_features])
    return F.batch_norm(both, None, None, scale, shift, training=True, eps=eps).chunk(2)


@right("grid_cell")
def grid_bucketize(descriptors, low, high, bins):
    cells = torch.zeros(len(descriptors), dtype=torch.long)
    for column, start, stop in zip(descriptors.T.contiguous(), low.tolist(), high.tolist(), strict=True):
        edges = torch.linspace(start, stop, bins + 1, dtype=column.dtype)[1:-1]
        cells = cells * bins + torch.bucketize(column, edges, right=True)
    return cells


@right("target_free_loss")
def target_free_scatter(logits, next_logits, rewards, next_log_probs, terminated, gamma, alpha, v_min, v_max):
    size, rows = logits.shape[2], torch.arange(len(logits))
    with torch.no_grad():
        atoms, probs = torch.linspace(v_min, v_max, size, dtype=logits.dtype), next_logits.softmax(2)
        probs = probs[rows, (probs * atoms).sum(2).argmin(1)]
        returns = rewards[:, None] + gamma * (atoms - alpha * next_log_probs[:, None]) * ~terminated[:, None]
        positions = (returns.clamp(v_min, v_max) - v_min) / (v_max - v_min) * (size - 1)
        below = positions.long().clamp(0, size - 2)
        upper = probs * (positions - below)
        targets = (
            torch.zeros_like(probs).scatter_add(1, below, probs - upper).scatter_add(1, below + 1, upper)
        )
    return sum(F.cross_entropy(critic, targets) for critic in logits.unbind(1))
