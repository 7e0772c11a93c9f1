"""Tabular learners on 4,096 MDPs at once, beside vmapped, jitted JAX and batched torch, in float32.

All draw the same random numbers, by a hash that is cheaper than JAX's own generator. Rounding can flip a
sampled action, after which that run goes its own way, so 99% of the runs must agree.
"""

import os

import numpy as np
import pytest
import torch

from rlspec.impl.agents.many_mdps import QLearningRuns, StormRuns
from rlspec.impl.kernels.tabular import draws

# JAX would otherwise take three quarters of a GPU's memory for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

MDPS, ACTIONS, STEPS, GAMMA = 4096, 4, 256, 0.9
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))
TARGETS = {"cpu": 2, "cuda": 5}


def random_mdps(states):
    generator = torch.Generator().manual_seed(0)
    weights = torch.rand(MDPS, states, ACTIONS, states, generator=generator)
    return weights.div_(weights.sum(-1, keepdim=True)), torch.rand(MDPS, states, ACTIONS, generator=generator)


def mostly_agree(ours, theirs):
    ours, theirs = (
        np.asarray(x.cpu() if torch.is_tensor(x) else x).reshape(MDPS, -1) for x in (ours, theirs)
    )
    return np.isclose(ours, theirs, atol=1e-3).all(1).mean() > 0.99


def in_jax(runs, problem, learner, search):
    """`learner(config, rewards, move)` gives its first tables, with Q first, and its step."""
    import jax
    import jax.numpy as jnp

    def uniforms(key, step):
        counters = (step * draws.DRAWS + jnp.arange(draws.DRAWS)).astype(jnp.uint64)
        z = key + counters * np.uint64(draws.STRIDE)
        for bits, factor in draws.ROUNDS:
            z = (z ^ (z >> bits)) * np.uint64(factor)
        return (z >> (64 - draws.BITS)).astype(jnp.float32) * 2.0**-draws.BITS

    def run(key, edges, rewards):
        count = len(rewards)

        def start(u):
            return (u[draws.START] * count).astype(jnp.int32)

        def move(s, a, u):
            if search == "counting":
                reached = (edges[s, a, :-1] <= u[draws.NEXT_STATE]).sum(dtype=jnp.int32)
            else:
                reached = jnp.int32(0)
                for width in (count >> level for level in range(1, count.bit_length())):
                    reached += jnp.int32(width) * (edges[s, a, reached + width - 1] <= u[draws.NEXT_STATE])
            return reached, jnp.where(u[draws.RESTART] < GAMMA, reached, start(u))

        tables, step = learner(runs.config, rewards, move)
        first = start(uniforms(key, -1)), tables
        return jax.lax.fori_loop(0, STEPS, lambda k, carry: step(k, uniforms(key, k), *carry), first)[1][0]

    try:
        device = jax.devices(runs.keys.device.type)[0]
    except RuntimeError:
        raise ModuleNotFoundError(name="jax with CUDA") from None
    with jax.enable_x64():
        arrays = runs.keys.cpu().numpy().view(np.uint64), problem[0].cumsum(-1).numpy(), problem[1].numpy()
        inputs, jitted = jax.device_put(arrays, device), jax.jit(jax.vmap(run))

    def call():
        with jax.enable_x64():
            return jitted(*inputs)

    return call


def q_learning(config, rewards, move):
    import jax.numpy as jnp

    def step(_, u, s, tables):
        q, visits = tables
        random = (u[draws.ACTION] * ACTIONS).astype(jnp.int32)
        a = jnp.where(u[draws.EXTRA] < config.epsilon, random, q[s].argmax().astype(jnp.int32))
        reached, following = move(s, a, u)
        error = rewards[s, a] + GAMMA * q[reached].max() - q[s, a]
        moved = q.at[s, a].add(error * config.step_size / (1 + config.slowing * visits[s, a]))
        return following, (moved, visits.at[s, a].add(1))

    return (jnp.zeros_like(rewards), jnp.zeros_like(rewards)), step


def buffer_sizes(config):
    return np.ceil(np.round(config.fraction * np.arange(1, STEPS + 1), 9))


def storm_ac(config, rewards, move):
    import jax
    import jax.numpy as jnp

    rates = jnp.asarray(config.schedule(0, STEPS), jnp.float32)
    sizes = jnp.asarray(buffer_sizes(config), jnp.float32)

    def step(k, u, s, tables):
        # The last step's tables are recovered from its changes, which spares two copies of each.
        q, h, logits, log, (last_state, last_policy) = tables
        (eta, beta, nu), policy = rates[k], jax.nn.softmax(logits[s])
        a = (policy[:-1].cumsum() <= u[draws.ACTION]).sum(dtype=jnp.int32)
        reached, following = move(s, a, u)
        log = log.at[k].set(jnp.stack([s, a, reached]))
        x, b, y = log[k - (u[draws.EXTRA] * sizes[k]).astype(jnp.int32)]
        ahead, last_beta = jax.nn.softmax(logits[y]), rates[k - 1, 1]
        old_ahead = jnp.where(y == last_state, last_policy, ahead)
        new = rewards[x, b] + GAMMA * (ahead * q[y]).sum() - q[x, b]
        old = (
            rewards[x, b]
            + GAMMA * (old_ahead * (q[y] - last_beta * h[y])).sum()
            - (q[x, b] - last_beta * h[x, b])
        )
        h = ((1 - nu) * h).at[x, b].add(new - (1 - nu) * old)
        push = eta * (q[s, a] - (policy * q[s]).sum())
        logits = logits.at[s].add(push * ((jnp.arange(ACTIONS) == a) - policy))
        return following, (q + beta * h, h, logits, log, (s, policy))

    zeros = jnp.zeros_like(rewards)
    return (zeros, zeros, zeros, jnp.zeros((STEPS, 3), jnp.int32), (jnp.int32(-1), zeros[0])), step


def in_torch(runs, problem, learner):
    """The same as one batch of flat tables, a row for each run and state, changed in place."""
    transitions, rewards = (x.to(runs.keys.device) for x in problem)
    count = rewards.shape[1]
    edges, firsts = transitions.cumsum(-1).flatten(0, 2)[:, :-1], count * torch.arange(MDPS).to(runs.keys)

    def start(u):
        return firsts + (u[draws.START] * count).long()

    def move(pairs, u):
        reached = firsts + (edges.index_select(0, pairs) <= u[draws.NEXT_STATE, :, None]).sum(-1)
        return reached, torch.where(u[draws.RESTART] < GAMMA, reached, start(u))

    def call():
        q = rewards.new_zeros(MDPS * count, ACTIONS)
        step, rows = learner(runs.config, q, rewards.flatten(), move), start(draws.uniforms(runs.keys, -1))
        for k in range(STEPS):
            rows = step(k, draws.uniforms(runs.keys, k).float(), rows)
        return q

    return torch.inference_mode()(call)


def torch_q_learning(config, q, rewards, move):
    flat, visits = q.view(-1), torch.zeros_like(rewards)

    def step(_, u, rows):
        random, greedy = (u[draws.ACTION] * ACTIONS).long(), q.index_select(0, rows).max(-1).indices
        pairs = rows * ACTIONS + torch.where(u[draws.EXTRA] < config.epsilon, random, greedy)
        reached, following = move(pairs, u)
        error = rewards[pairs] + GAMMA * q.index_select(0, reached).amax(-1) - flat[pairs]
        flat[pairs] += error * config.step_size / (1 + config.slowing * visits[pairs])
        visits[pairs] += 1
        return following

    return step


def torch_storm_ac(config, q, rewards, move):
    rates, sizes = config.schedule(0, STEPS).tolist(), buffer_sizes(config).tolist()
    h, logits, policy = torch.zeros_like(q), torch.zeros_like(q), torch.full_like(q, 1 / ACTIONS)
    log, runs = q.new_zeros((STEPS, MDPS, 2), dtype=torch.int64), torch.arange(MDPS, device=q.device)
    last_rows, last_policy = torch.full_like(runs, -1), policy[:MDPS].clone()

    def step(k, u, rows):
        nonlocal last_rows, last_policy
        (eta, beta, nu), last_beta, here = rates[k], rates[k - 1][1], policy.index_select(0, rows)
        a = (here[:, :-1].cumsum(-1) <= u[draws.ACTION, :, None]).sum(-1)
        reached, following = move(rows * ACTIONS + a, u)
        log[k] = torch.stack([rows * ACTIONS + a, reached], -1)
        x, y = log[k - (u[draws.EXTRA] * sizes[k]).long(), runs].unbind(-1)
        ahead, next_q, next_h = (table.index_select(0, y) for table in (policy, q, h))
        old_ahead = torch.where((y == last_rows)[:, None], last_policy, ahead)
        own = rewards[x] - q.view(-1)[x]
        new = own + GAMMA * (ahead * next_q).sum(-1)
        old = own + last_beta * h.view(-1)[x] + GAMMA * (old_ahead * (next_q - last_beta * next_h)).sum(-1)
        score = torch.nn.functional.one_hot(a, ACTIONS) - here
        push = eta * (score * q.index_select(0, rows)).sum(-1, keepdim=True)
        logits[rows] = moved = logits.index_select(0, rows) + push * score
        policy[rows], last_rows, last_policy = moved.T.contiguous().softmax(0).T, rows, here
        h.mul_(1 - nu).view(-1)[x] += new - (1 - nu) * old
        q.add_(h, alpha=beta)
        return following

    return step


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("states", [16, 64])
@pytest.mark.parametrize(
    ("kind", "jax_learner", "torch_learner", "settings"),
    [
        (QLearningRuns, q_learning, torch_q_learning, {}),
        (StormRuns, storm_ac, torch_storm_ac, {"forgetting": 50}),
    ],
    ids=["q-learning", "storm-ac"],
)
def test_many_mdps(race, kind, jax_learner, torch_learner, settings, states, device):
    problem = random_mdps(states)
    runs = kind(*(x.to(device) for x in problem), gamma=GAMMA, **settings)
    peers = {
        f"jax, {search}": lambda search=search: in_jax(runs, problem, jax_learner, search)
        for search in ("counting", "bisection")
    }
    race(
        lambda: runs.reset().run(STEPS).table("q"),
        peers | {"batched torch": lambda: in_torch(runs, problem, torch_learner)},
        target=TARGETS[device],
        agree=mostly_agree,
        note=lambda seconds: f"{seconds / MDPS / STEPS * 1e9:.3g} ns a step",
    )
