"""A small agent of each kind but DQN. `how` holds the names of its faults and variants."""

import copy

import numpy as np
import torch
from torch.distributions import Categorical, Normal, kl_divergence
from torch.nn import functional as F

from tests.auditing.dqn import collect, follow, n_step, tensors


def replay(lab, how, act=None):
    rows = collect(lab.env, lab.steps, act or (lambda s: lab.env.action_space.sample()), how)
    return tensors(n_step(rows, lab.n_step, lab.gamma, how))


def descend(loss, *tables):
    optimiser = torch.optim.SGD([table.weight for table in tables], 0.1)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


def at(values, actions):
    return values[torch.arange(len(actions)), actions]


def distribution(lab, outputs):
    if not lab.continuous:
        return Categorical(logits=outputs)
    mean, log_std = outputs.chunk(2, -1)
    return torch.distributions.Independent(Normal(mean, log_std.exp()), 1)


def c51(*how, act=None):
    def one_update(lab):
        q, target = lab.table("q"), lab.table("q_target")
        s, a, r, s2, discount = replay(lab, how, act and (lambda s: act(q(s))))
        z = torch.linspace(lab.v_min, lab.v_max, lab.n_atoms)
        with torch.no_grad():
            chooser = q if lab.double else target
            probs = at(target(s2).softmax(-1), (chooser(s2).softmax(-1) @ z).argmax(1))
            probs = probs * (discount > 0)[:, None] if "masked_probabilities" in how else probs
            b = ((r[:, None] + discount[:, None] * z).clamp(lab.v_min, lab.v_max) - lab.v_min) / (z[1] - z[0])
            low, high = b.floor(), b.ceil()
            on_grid = (low == high) * ("mass_lost_on_grid" not in how)
            m = torch.zeros_like(probs).scatter_add(1, low.long(), probs * (high - b + on_grid))
            m = m.scatter_add(1, high.long(), probs * (b - low))
        loss = -(m * at(q(s), a).log_softmax(-1)).sum(1).mean()
        descend(loss, q)

    return one_update


def quantile(*how, act=None):
    def one_update(lab):
        q, target = lab.table("q"), lab.table("q_target")
        s, a, r, s2, discount = replay(lab, how, act and (lambda s: act(q(s))))
        with torch.no_grad():
            z = target(s2)
            best = z.max(1).values if "best_per_quantile" in how else at(z, z.mean(2).argmax(1))
            best = z.mean(1) if "mean_over_actions" in how else best
        gap = (r[:, None] + discount[:, None] * best)[:, None] - at(q(s), a)[:, :, None]
        taus = (torch.arange(lab.n_atoms)[:, None] + 0.5) / lab.n_atoms
        huber = F.huber_loss(gap, torch.zeros_like(gap), reduction="none")
        descend(((taus - (gap < 0).float()).abs() * huber).mean(), q)

    return one_update


def rollout(lab, policy, value, how, lam, bootstrap=True):
    """(observations, actions, advantages, returns)."""
    act = lambda s: distribution(lab, policy(s)).sample().numpy()  # noqa: E731
    s, a, r, s2, over, ended = tensors(collect(lab.env, lab.steps, act, how))
    with torch.no_grad():
        v, v2 = (value(x)[:, 0] if value else torch.zeros(len(x)) for x in (s, s2))
    last = torch.arange(len(r)) == len(r) - 1
    over = over | last if "rollout_as_termination" in how else over
    over = over if bootstrap else ended | last
    advantages, running = r + lab.gamma * v2 * ~over - v, 0.0
    for t in reversed(range(len(r))):
        advantages[t] = running = advantages[t] + lab.gamma * lam * ~ended[t] * running
    if "last_advantage_zero" in how:
        advantages[-1] = 0
    if "own_reward_left_out" in how:
        advantages -= r
    return s, a, advantages, advantages + v


def normalised(x):
    return (x - x.mean()) / (x.std() + 1e-8)


def policy_gradient(*how, kind):
    def one_update(lab):
        policy = lab.table("policy")
        value = lab.table("value") if kind != "reinforce" or lab.baseline else None
        lam = 1.0 if kind == "reinforce" else lab.lam
        s, a, raw, returns = rollout(lab, policy, value, how, lam, kind != "reinforce")
        old, old_values = copy.deepcopy(policy).requires_grad_(False), value and value(s)[:, 0].detach()
        advantages = normalised(raw) if "normalises" in how else raw
        advantages = advantages.clamp(min=-5) if "floored" in how else advantages
        advantages = advantages.clamp(max=10) if "capped" in how else advantages
        for _ in range(2 if kind == "ppo" else 1):
            pi, before = distribution(lab, policy(s)), distribution(lab, old(s))
            gain = pi.log_prob(a) * advantages
            if "square_baseline" in how:
                gain = pi.log_prob(a) * (returns - value(s).detach())
            if "undetached_baseline" in how:
                gain = pi.log_prob(a) * (returns - value(s)[:, 0])
            if kind == "ppo":
                ratio = (pi.log_prob(a) - before.log_prob(a)).exp()
                clipped = ratio if "unclipped" in how else ratio.clamp(1 - lab.clip, 1 + lab.clip)
                gain = torch.min(
                    ratio * (raw if "one_branch_raw" in how else advantages), clipped * advantages
                )
                if lab.dual_clip:
                    floored = torch.max(gain, lab.dual_clip * advantages)
                    gain = (
                        floored if "dual_clip_on_both" in how else torch.where(advantages < 0, floored, gain)
                    )
                if lab.kl_weight:
                    gain = ratio * advantages - lab.kl_weight * kl_divergence(before, pi)
            entropy = pi.entropy().detach() if "no_entropy" in how else pi.entropy()
            loss = -gain.mean() - lab.entropy_weight * entropy.mean()
            if value:
                errors = (value(s)[:, 0] - returns) ** 2
                if lab.value_clip:
                    near = old_values + (value(s)[:, 0] - old_values).clamp(-lab.value_clip, lab.value_clip)
                    errors = torch.max(errors, (near - returns) ** 2)
                loss = loss + errors.mean() / 2
            descend(loss, *filter(None, [policy, value]))

    return one_update


def trpo(*how):
    def one_update(lab):
        policy, value = lab.table("policy"), lab.table("value")
        s, a, advantages, returns = rollout(lab, policy, value, how, lab.lam)
        before, start = distribution(lab, policy(s).detach()), policy.weight.detach().clone()

        def surrogate():
            return ((distribution(lab, policy(s)).log_prob(a) - before.log_prob(a)).exp() * advantages).mean()

        [gradient] = torch.autograd.grad(base := surrogate(), policy.weight)
        with torch.no_grad():
            for k in range(8):
                policy.weight.copy_(start + gradient / gradient.abs().max() / 2**k)
                kl = kl_divergence(before, distribution(lab, policy(s))).mean()
                if (kl <= lab.max_kl or "no_bound" in how) and surrogate() > base:
                    break
            else:
                if "keeps_rejected_step" not in how:
                    policy.weight.copy_(start)
        descend(F.mse_loss(value(s)[:, 0], returns), value)

    return one_update


def critics(lab):
    roles = ["q"] if lab.critics == 1 else ["q1", "q2"]
    return [[lab.table(role + suffix) for role in roles] for suffix in ("", "_target" * lab.target_network)]


def least(tables, *inputs, how=()):
    values = torch.stack([table(*inputs) for table in tables])
    return values[0] if "first_critic" in how else values.min(0).values


def td3(*how):
    def one_update(lab):
        (qs, targets), actor, actor_target = critics(lab), lab.table("actor"), lab.table("actor_target")
        low, high = lab.bounds
        centre = (low + high) / 2 * ("noise_off_centre" in how)
        explore = lambda s: (actor(s).detach().numpy() + np.random.normal(centre, 0.01, 2)).clip(low, high)  # noqa: E731
        s, a, r, s2, discount = replay(lab, how, explore)
        for update in range(lab.updates):
            with torch.no_grad():
                noise = lab.target_noise * torch.randn_like(a)
                noise = noise if "unclipped_noise" in how else noise.clamp(-lab.noise_clip, lab.noise_clip)
                a2 = actor_target(s if "action_from_this_state" in how else s2) + noise
                y = r + discount * least(targets, s2, a2.clamp(low, high), how=how)[:, 0]
            descend(sum(F.mse_loss(q(s, a)[:, 0], y) for q in qs), *qs)
            due = update % (lab.policy_delay or 1) == 0
            if due or "no_delay" in how:
                values = qs[0](s, actor(s))
                loss = -values.mean()
                if lab.bc_weight:
                    loss = lab.bc_weight * loss / values.abs().mean().detach() + F.mse_loss(actor(s), a)
                descend(loss, actor)
            if update == lab.updates - 1 if "follows_at_the_end" in how else due:
                for target, online in zip([*targets, actor_target], [*qs, actor], strict=True):
                    follow(target, online, lab.tau or 0.005)

    return one_update


def sac(*how):
    def one_update(lab):
        (qs, targets), policy = critics(lab), lab.table("policy")
        s, a, r, s2, discount = replay(lab, how)

        def soft(tables, s):
            """The expected value and the expected log-probability."""
            pi = distribution(lab, policy(s))
            if not lab.continuous:
                return (pi.probs * least(tables, s)).sum(1), -pi.entropy()
            u = pi.sample() if "not_reparameterised" in how else pi.rsample()
            jacobian = torch.log(1 - u.tanh() ** 2 + 1e-6).sum(1) * ("no_jacobian" not in how)
            return least(tables, s, u.tanh())[:, 0], pi.log_prob(u) - jacobian

        with torch.no_grad():
            worth, log_prob = soft(targets, s2)
            y = r + discount * worth - lab.alpha * log_prob * (1 if "entropy_outside" in how else discount)
        descend(sum(F.mse_loss(q(s, a)[:, 0] if lab.continuous else at(q(s), a), y) for q in qs), *qs)
        worth, log_prob = soft(qs, s)
        descend((lab.alpha * log_prob - worth).mean() * (-1 if "wrong_sign" in how else 1), policy)
        if lab.target_entropy is not None:
            log_alpha, wanted = lab.table("log_alpha"), -1 if "entropy_of_one" in how else lab.target_entropy
            descend(-(log_alpha().exp() * (log_prob.detach() + wanted)).mean(), log_alpha)

    return one_update


def iql(*how):
    def one_update(lab):
        (qs, targets), value, policy = critics(lab), lab.table("value"), lab.table("policy")
        s, a, r, s2, over, _ = map(torch.as_tensor, lab.dataset.values())
        logged = lambda q: q(s, a)[:, 0] if lab.continuous else at(q(s), a)  # noqa: E731
        second = logged(qs[1]) if "trainable_twin" in how else logged(targets[1]).detach()
        gap = torch.min(logged(targets[0]).detach(), second) - value(s)[:, 0]
        below = gap > 0 if "expectile_reversed" in how else gap < 0
        weights = (gap.detach() / lab.temperature).exp().clamp(max=lab.max_weight)
        y = r + lab.gamma * ~over * value(s2)[:, 0].detach()
        descend(((lab.expectile - below.float()).abs() * gap**2).mean(), value)
        descend(sum(F.mse_loss(logged(q), y) for q in qs), *qs)
        descend(-(weights * distribution(lab, policy(s)).log_prob(a)).mean(), policy)

    return one_update


def cql(*how):
    def one_update(lab):
        q, target = lab.table("q"), lab.table("q_target")
        s, a, r, s2, over, _ = map(torch.as_tensor, lab.dataset.values())
        values, y = q(s), r + lab.gamma * ~over * target(s2).max(1).values.detach()
        penalty = values.logsumexp(1) - at(values, a) * ("logged_action_left_out" not in how)
        descend(F.mse_loss(at(values, a), y) / 2 + lab.cql_weight * penalty.mean(), q)

    return one_update


def lql(*how):
    def one_update(lab):
        q, target, g = lab.table("q"), lab.table("q_target"), lab.gamma
        rows = np.random.randint(lab.steps - lab.length + 1, size=(3, 1)) + np.arange(lab.length)
        s, a, r, s2, over, cut = (torch.as_tensor(x[rows]) for x in lab.dataset.values())
        values, v = q(s).gather(2, a[..., None])[..., 0], target(s2).max(2).values.detach()
        ended, after = over if "through_timeout" in how else over | cut, g * ~over * v
        lower, upper = [torch.zeros(0)], [torch.zeros(0)]
        for i in range(lab.length):
            for j in range(i + 1, lab.length):
                valid = ~ended[:, i:j].any(1)
                between = sum(g ** (t - i - 1) * r[:, t] for t in range(i + 1, j))
                lower.append((r[:, i] + g * between + g ** (j - i) * (r + after)[:, j] - values[:, i])[valid])
                upper.append((between + g ** (j - i - 1) * values[:, j] - v[:, i])[valid])
        hinges = sum((x.relu() ** 2).sum() / max(1, len(x)) for x in map(torch.cat, (lower, upper)))
        descend(F.mse_loss(values, r + after) + lab.hinge_weight * hinges, q)

    return one_update


def vector_dqn(*how, autoreset):
    def one_update(lab):
        envs, q, target = lab.envs(2, autoreset), lab.table("q"), lab.table("q_target")
        rows, ended = [], np.zeros(2, bool)
        s, _ = envs.reset()
        for _ in range(lab.steps):
            a = envs.action_space.sample()
            s2, r, terminated, truncated, info = envs.step(a)
            real = ~ended if autoreset == "next_step" and "stores_the_reset" not in how else np.ones(2, bool)
            ended = terminated | truncated
            for i in np.flatnonzero(real):
                final = ended[i] and autoreset == "same_step" and "ignores_final_observation" not in how
                rows.append((s[i], a[i], r[i], info["final_obs"][i] if final else s2[i], terminated[i]))
            s = s2
        s, a, r, s2, over = tensors(rows)
        descend(F.mse_loss(at(q(s), a), r + lab.gamma * ~over * target(s2).max(1).values.detach()), q)

    return one_update
