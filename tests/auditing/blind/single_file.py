"""Agents in the style of well-known scripts, written from docs/auditing.md alone. Keywords swap one part."""

import numpy as np
import torch
from torch.distributions import Categorical, Independent, Normal
from torch.nn import functional as F


def tensor(x):
    return torch.as_tensor(np.array(x), dtype=torch.float32)


def distribution(lab, outputs):
    if not lab.continuous:
        return Categorical(logits=outputs)
    mean, log_std = outputs.chunk(2, -1)
    return Independent(Normal(mean, log_std.exp()), 1)


def sample(pi):
    return pi.sample()


def clip(action, space):
    return np.clip(action, space.low, space.high)


def a2c(lab, pick=sample, send=lambda action, space: action, trains_on_sent=False):
    """One environment, Monte Carlo returns, and one step of the optimiser. Declare lam=1."""
    env, policy, value = lab.env, lab.table("policy"), lab.table("value")
    optimiser = torch.optim.RMSprop([*policy.parameters(), *value.parameters()])
    rows, state = [], env.reset()[0]
    for _ in range(lab.steps):
        with torch.no_grad():
            action = pick(distribution(lab, policy(state))).numpy()
        sent = send(action, env.action_space)
        reached, reward, terminated, truncated, _ = env.step(sent)
        rows.append((state, sent if trains_on_sent else action, reward, reached, terminated, truncated))
        state = env.reset()[0] if terminated or truncated else reached
    states, actions, rewards, reached, terminated, truncated = map(tensor, zip(*rows, strict=True))
    after, returns = value(reached)[:, 0].detach(), torch.zeros(lab.steps)
    running = after[-1]
    for t in reversed(range(lab.steps)):
        ahead = 0 if terminated[t] else after[t] if truncated[t] else running
        returns[t] = running = rewards[t] + lab.gamma * ahead
    advantages = returns - value(states)[:, 0]
    log_probs = distribution(lab, policy(states)).log_prob(actions)
    (advantages**2 / 2 - log_probs * advantages.detach()).mean().backward()
    optimiser.step()


def ppo(lab, send=clip, clipped=()):
    """Continuous, on two environments. `clipped` names what it takes from the action that it sent."""
    envs, actor, critic = lab.envs(2, "same_step"), lab.table("policy"), lab.table("value")
    optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 2.5e-4)
    rows, state = [], tensor(envs.reset()[0])
    with torch.no_grad():
        for _ in range(lab.steps):
            pi = distribution(lab, actor(state))
            action = pi.sample()
            sent = send(action.numpy(), envs.single_action_space)
            reached, reward, terminated, truncated, info = envs.step(sent)
            for i in np.flatnonzero(truncated & ~terminated):
                reward[i] += lab.gamma * critic(info["final_obs"][i]).item()
            stored, scored = (tensor(sent) if x in clipped else action for x in ("action", "log_prob"))
            rows.append((state, stored, pi.log_prob(scored), tensor(reward), tensor(terminated | truncated)))
            state = tensor(reached)
        states, actions, log_probs, rewards, dones = map(torch.stack, zip(*rows, strict=True))
        values = critic(torch.cat([states, state[None]]))[..., 0]
        advantages, running = torch.zeros_like(rewards), 0
        for t in reversed(range(lab.steps)):
            ahead = lab.gamma * (1 - dones[t]) * (values[t + 1] + lab.lam * running)
            advantages[t] = running = rewards[t] + ahead - values[t]
    batch = [x.flatten(0, 1) for x in (states, actions, log_probs, advantages, advantages + values[:-1])]
    for rows in torch.randperm(2 * lab.steps).chunk(2):
        states, actions, log_probs, advantages, returns = (x[rows] for x in batch)
        ratio = (distribution(lab, actor(states)).log_prob(actions) - log_probs).exp()
        gain = torch.min(ratio * advantages, ratio.clamp(1 - lab.clip, 1 + lab.clip) * advantages)
        optimiser.zero_grad()
        (F.mse_loss(critic(states)[:, 0], returns) / 2 - gain.mean()).backward()
        optimiser.step()


def td3(lab, draw=torch.randn_like, bounds=None, explores_within=None, every_update=(), delay=None, size=12):
    """As published: the targets move with the delayed actor, but for those named in `every_update`."""
    roles = ["actor", "q1", "q2"]
    (actor, q1, q2), targets = ([lab.table(role + suffix) for role in roles] for suffix in ("", "_target"))
    space = tensor(lab.env.action_space.low), tensor(lab.env.action_space.high)
    critic_optimiser = torch.optim.Adam([*q1.parameters(), *q2.parameters()])
    actor_optimiser = torch.optim.Adam(actor.parameters())
    rows, state = [], lab.env.reset()[0]
    for _ in range(lab.steps):
        action = (actor(state).detach() + 0.1 * torch.randn(2)).clamp(*explores_within or space).numpy()
        reached, reward, terminated, truncated, _ = lab.env.step(action)
        rows.append((state, action, [reward], reached, [terminated]))
        state = lab.env.reset()[0] if terminated or truncated else reached
    columns = list(map(tensor, zip(*rows, strict=True)))
    for update in range(1, lab.updates + 1):
        drawn = torch.randint(len(rows), (size,))
        s, a, r, s2, over = (column[drawn] for column in columns)
        with torch.no_grad():
            noise = (lab.target_noise * draw(a)).clamp(-lab.noise_clip, lab.noise_clip)
            a2 = (targets[0](s2) + noise).clamp(*bounds or space)
            y = r + (1 - over) * lab.gamma * torch.min(targets[1](s2, a2), targets[2](s2, a2))
        critic_optimiser.zero_grad()
        (F.mse_loss(q1(s, a), y) + F.mse_loss(q2(s, a), y)).backward()
        critic_optimiser.step()
        if due := update % (delay or lab.policy_delay or 1) == 0:
            actor_optimiser.zero_grad()
            (-q1(s, actor(s)).mean()).backward()
            actor_optimiser.step()
        for role, target in zip(roles, targets, strict=True):
            if due or role in every_update:
                target.weight.data.lerp_(lab.table(role).weight.data, lab.tau or 0.005)
