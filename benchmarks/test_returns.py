"""Returns and advantages beside rlax, TorchRL and Tianshou; on a GPU, a JAX scan and rl-triton too.

    pytest benchmarks/test_returns.py -k "cpu and gae"

Each peer gets its inputs ready in its own encoding, outside the timed call. rlax cannot express a time-out,
so the episodes here end by termination alone; rlspec still reads both flags.
"""

import os
import statistics
import timeit
from functools import cache, lru_cache, partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rlspec import impl

# JAX would otherwise take three quarters of the GPU's memory for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

GAMMA, LAM, N = 0.99, 0.95, 5
SIZES = [(8, 128), (256, 128), (4096, 128), (1000, 1000), (65536, 32), (64, 100_000), (16384, 2048)]
ARGUMENTS = {
    "gae": ("rewards values next_values", (GAMMA, LAM)),
    "discounted_return": ("rewards next_values", (GAMMA,)),
    "td_lambda": ("rewards next_values", (GAMMA, LAM)),
    "n_step_return": ("rewards next_values", (GAMMA, N)),
    "vtrace": ("rewards values next_values log_ratios", (GAMMA, 1.0, 1.0)),
    "retrace": ("rewards values next_values log_ratios", (GAMMA, LAM)),
}
# Peers that launch kernels step by step take seconds a call on longer rows.
LONGEST_LOOP = 2048
# rl-triton makes a row one block, and at 100,000 steps its first call had not returned after a minute.
LONGEST_BLOCK = 16384


@lru_cache(maxsize=1)
def rollout(device, rows, steps, time_major):
    def lay_out(x):
        return x.T.contiguous().T if time_major else x.contiguous()

    torch.manual_seed(0)
    all_values = torch.randn(rows, steps + 1, device=device)
    terminated = torch.rand(rows, steps, device=device) < 0.005
    arrays = {
        "rewards": torch.randn(rows, steps, device=device),
        "all_values": all_values,
        "values": all_values[:, :-1],
        "next_values": all_values[:, 1:],
        "log_ratios": 0.3 * torch.randn(rows, steps, device=device),
        "terminated": terminated,
        "truncated": torch.zeros_like(terminated),
        "discounts": GAMMA * ~terminated,
    }
    return SimpleNamespace(time_major=time_major, **{name: lay_out(x) for name, x in arrays.items()})


def jitted(data, row_function, names):
    import jax

    device = jax.devices("gpu" if data.rewards.is_cuda else "cpu")[0]
    axis = int(data.time_major)
    stored = [getattr(data, name).movedim(0, axis).cpu().numpy() for name in names.split()]
    function = jax.jit(jax.vmap(row_function, in_axes=axis, out_axes=axis))
    call = partial(function, *jax.device_put(stored, device))
    return call, partial(jax.tree.map, lambda x: np.moveaxis(np.asarray(x), axis, 0))


def rlax_peer(name, data):
    import jax.numpy as jnp
    import rlax

    def vtrace(r, d, v, next_v, log_ratios):
        result = rlax.vtrace_td_error_and_advantage(v, next_v, r, d, jnp.exp(log_ratios))
        return result.errors + v, result.pg_advantage

    def retrace(r, d, q, next_v, log_ratios):
        traces = LAM * jnp.minimum(1, jnp.exp(log_ratios[1:]))
        return rlax.general_off_policy_returns_from_q_and_v(q[1:], next_v, r, d, traces)

    function, more = {
        "gae": (lambda r, d, v: rlax.truncated_generalized_advantage_estimation(r, d, LAM, v), "all_values"),
        "discounted_return": (lambda r, d, v: rlax.discounted_returns(r, d, v[-1]), "next_values"),
        "td_lambda": (partial(rlax.lambda_returns, lambda_=LAM), "next_values"),
        "n_step_return": (partial(rlax.n_step_bootstrapped_returns, n=N), "next_values"),
        "vtrace": (vtrace, "values next_values log_ratios"),
        "retrace": (retrace, "values next_values log_ratios"),
    }[name]
    return jitted(data, function, f"rewards discounts {more}")


def associative_scan_peer(name, data):
    import jax

    def gae(rewards, discounts, values):
        def combine(later, now):
            return now[0] * later[0], now[1] + now[0] * later[1]

        errors = rewards + discounts * values[1:] - values[:-1]
        return jax.lax.associative_scan(combine, (LAM * discounts, errors), reverse=True)[1]

    return jitted(data, gae, "rewards discounts all_values")


def torchrl_peer(name, data, prefix=""):
    from torchrl.objectives.value import functional

    r, v, next_v, log_ratios, done = (
        x.unsqueeze(-1)
        for x in (data.rewards, data.values, data.next_values, data.log_ratios, data.terminated)
    )
    function, arguments = {
        "gae": ("generalized_advantage_estimate", (GAMMA, LAM, v, next_v)),
        "discounted_return": ("td1_return_estimate", (GAMMA, next_v)),
        "td_lambda": ("td_lambda_return_estimate", (GAMMA, LAM, next_v)),
        "vtrace": ("vtrace_advantage_estimate", (GAMMA, log_ratios, torch.zeros_like(r), v, next_v)),
    }[name]

    def read(result):
        if name == "vtrace":
            return result[1][..., 0], result[0][..., 0]
        return (result[0] if name == "gae" else result)[..., 0]

    return partial(getattr(functional, prefix + function), *arguments, r, done, done), read


def tianshou_peer(name, data):
    """The compiled loops alone, without the buffer look-ups that Tianshou's public calls add."""
    from tianshou.algorithm.algorithm_base import _gae, _nstep_return

    def flat(x):
        return x.numpy().flatten()

    ends = data.terminated.clone()
    ends[:, -1] = True
    rewards, values, ends = flat(data.rewards), flat(data.values), flat(ends)
    next_values = flat(data.next_values * ~data.terminated)
    if name == "n_step_return":
        indices = [np.arange(len(rewards))]
        for _ in range(N - 1):
            indices.append(indices[-1] + ~ends[indices[-1]])
        call = partial(
            _nstep_return, rewards, ends, next_values[indices[-1], None], np.stack(indices), GAMMA, N
        )
    else:
        lam = 1.0 if name == "discounted_return" else LAM
        call = partial(_gae, values, next_values, rewards, ends, GAMMA, lam)
    baseline = values if name in ("discounted_return", "td_lambda") else 0
    return call, lambda result: (result.ravel() + baseline).reshape(data.rewards.shape)


def rl_triton_peer(name, data):
    import rl_triton

    r, v, next_v, log_ratios = data.rewards, data.values, data.next_values, data.log_ratios
    flags = data.terminated.float(), data.truncated.float()
    last = torch.zeros_like(r)
    last[:, -1] = next_v[:, -1] * ~data.terminated[:, -1]
    if name == "gae":
        return partial(rl_triton.compute_gae, r, v, *flags, GAMMA, LAM, last)
    if name == "discounted_return":
        return partial(rl_triton.compute_discounted_returns, r, *flags, GAMMA, last)
    if name == "td_lambda":
        return partial(rl_triton.compute_lambda_returns, r, next_v, *flags, GAMMA, LAM, last)
    if name == "vtrace":
        return partial(
            rl_triton.compute_vtrace, log_ratios, torch.zeros_like(r), v, r, *flags, GAMMA, 1.0, 1.0, last
        )
    # Its Retrace takes the expectation over actions itself; one action is the least work it can be given.
    target, actions = torch.ones_like(r).unsqueeze(-1), torch.zeros_like(r, dtype=torch.int64)
    arrays = target, (-log_ratios).exp(), v, next_v.unsqueeze(-1), actions, r, *flags
    return partial(rl_triton.compute_retrace, *arrays, GAMMA, LAM), lambda result: result[0]


def peers_of(name, data):
    """Each peer that has this operator on this device, and the speed-up sought over it."""
    on_gpu, (rows, steps) = data.rewards.is_cuda, data.rewards.shape
    in_torchrl = name not in ("n_step_return", "retrace")
    # TorchRL's vectorised forms pad every episode to the longest.
    vectorised = in_torchrl and name != "vtrace" and rows * steps <= 2**21
    entries = [
        ("rlax", rlax_peer, 2, not on_gpu or steps <= LONGEST_LOOP or name == "n_step_return"),
        ("TorchRL", torchrl_peer, 2, in_torchrl and steps <= LONGEST_LOOP),
        ("TorchRL vectorised", partial(torchrl_peer, prefix="vec_"), 2, vectorised),
        ("Tianshou", tianshou_peer, 2, not on_gpu and name not in ("vtrace", "retrace")),
        ("JAX scan", associative_scan_peer, 1, on_gpu and name == "gae"),
        ("rl-triton", rl_triton_peer, 1, on_gpu and name != "n_step_return" and steps <= LONGEST_BLOCK),
    ]
    return {peer: (partial(prepare, name, data), target) for peer, prepare, target, has in entries if has}


@cache
def copy_bandwidth(device, moved):
    """Bytes read and written a second by a copy: a large one on a GPU, one of `moved` on the CPU."""
    if device == "cpu":
        source, copy = torch.randn(2, moved // 8)
        return moved / statistics.median(timeit.repeat(partial(copy.copy_, source), number=1, repeat=15))
    from triton.testing import do_bench

    source = torch.randn(2**28, device="cuda")
    copy = partial(torch.empty_like(source).copy_, source)
    return 2 * source.nbytes / (do_bench(copy, return_mode="median") / 1e3)


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.parametrize("layout", ["batch_major", "time_major"])
@pytest.mark.parametrize("size", SIZES, ids=lambda size: f"{size[0]}x{size[1]}")
@pytest.mark.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def test_returns(race, device, size, layout, name, monkeypatch):
    # TorchRL's vectorised forms are convolutions, which a GPU would otherwise round to ten bits.
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    data = rollout(device, *size, layout == "time_major")
    floats, numbers = ARGUMENTS[name]
    arrays = [getattr(data, key) for key in (*floats.split(), "terminated", "truncated")]
    moved = sum(x.nbytes for x in arrays) + data.rewards.nbytes * (2 if name == "vtrace" else 1)
    if name == "discounted_return":
        moved -= data.next_values.nbytes  # It needs them only where an episode or a row is cut.

    def bandwidth(seconds):
        speed = moved / seconds
        return f"[{speed / 1e9:.0f} GB/s, {speed / copy_bandwidth(device, moved):.0%} of a copy]"

    peers = peers_of(name, data)
    race(
        partial(getattr(impl, name), *arrays, *numbers),
        {peer: prepare for peer, (prepare, _) in peers.items()},
        target={peer: target for peer, (_, target) in peers.items()},
        atol=1e-3,
        note=bandwidth,
    )
