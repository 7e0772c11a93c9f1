"""Inputs for the scan's tests, and the short float64 loop that they are held to."""

import inspect
import math

import torch

from rlspec.impl import returns
from rlspec.impl.kernels.scan import cpu, operator

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
OPERATORS = ["gae", "discounted_return", "td_lambda", "n_step_return", "vtrace", "retrace"]
NUMBERS = {"gamma": 0.99, "lam": 0.9, "rho_max": 1.5, "c_max": 0.95, "n": 5}
FLOATS = ["rewards", "values", "q", "next_values", "log_ratios"]
TOLERANCE = {torch.float64: 1e-12, torch.float32: 1e-5, torch.bfloat16: 2**-7, torch.float16: 2**-10}


def inputs(name, shape, dtype=torch.float64, ends=0.1, device="cpu", **numbers):
    generator = torch.Generator().manual_seed(math.prod(shape))
    pool = {key: torch.randn(shape, generator=generator).to(device, dtype) for key in FLOATS}
    pool["log_ratios"] *= 0.3
    for key in ("terminated", "truncated"):
        pool[key] = (torch.rand(shape, generator=generator) < ends).to(device)
    pool |= NUMBERS | numbers
    return {key: pool[key] for key in inspect.signature(getattr(returns, name)).parameters}


def on_arrays(change, case):
    return {key: change(x) if isinstance(x, torch.Tensor) else x for key, x in case.items()}


def time_major(x):
    return x.movedim(-1, 0).contiguous().movedim(0, -1)


LAYOUTS = {
    "batch_major": lambda x: x,
    "time_major": time_major,
    "sliced": lambda x: torch.cat([x[..., :1], x], -1)[..., 1:],
    "sliced_time_major": lambda x: time_major(torch.cat([x[:1], x]))[1:],
    "every_other": lambda x: torch.stack([x, x], -1)[..., 0],
    "mixed": lambda x: x if x.dtype == torch.bool else time_major(x),
}


def poison_outputs(monkeypatch):
    """Start outputs as NaN, so that an element left unwritten, or read too early, shows."""
    empty_like, new_empty = torch.empty_like, torch.Tensor.new_empty
    monkeypatch.setattr(torch, "empty_like", lambda *args, **options: _poisoned(empty_like(*args, **options)))
    monkeypatch.setattr(
        torch.Tensor, "new_empty", lambda *args, **options: _poisoned(new_empty(*args, **options))
    )


def _poisoned(array):
    return array.fill_(math.nan) if array.is_floating_point() else array


def use_body(monkeypatch, body):
    """Send CPU tensors to `body`."""
    monkeypatch.setattr(operator, "_body", lambda is_cpu, is_cuda: body)
    monkeypatch.setattr(cpu, "run_if_small", lambda scan, addresses: None)


def call(name, case):
    result = getattr(returns, name)(**case)
    return list(result) if isinstance(result, tuple) else [result]


def loop(name, case):
    case = on_arrays(lambda x: x.cpu().double() if x.is_floating_point() else x.cpu(), case)
    keys = [key for key, x in case.items() if isinstance(x, torch.Tensor)]
    shape = case["rewards"].shape
    rows = zip(*(case[key].reshape(-1, shape[-1]).tolist() for key in keys), strict=True)
    results = [_row(name, **case | dict(zip(keys, row, strict=True))) for row in rows]
    outputs = torch.tensor(results, dtype=torch.float64).transpose(0, 1).reshape(2, *shape)
    return list(outputs[: 2 if name == "vtrace" else 1])


def _row(name, rewards, next_values, terminated, truncated, gamma, **rest):
    steps = len(rewards)
    linked = [t + 1 < steps and not (terminated[t] or truncated[t]) for t in range(steps)]
    values, lam = rest.get("values"), rest.get("lam")
    ratios = [math.exp(min(x, 700)) for x in rest.get("log_ratios", [])]
    out, advantages = [0.0] * steps, [0.0] * steps

    def backup(t, value):
        return rewards[t] if terminated[t] else rewards[t] + gamma * value

    for t in reversed(range(steps)):
        reached = next_values[t]
        if name == "gae":
            out[t] = backup(t, reached) - values[t] + (gamma * lam * out[t + 1] if linked[t] else 0)
        elif name == "discounted_return":
            out[t] = backup(t, out[t + 1] if linked[t] else reached)
        elif name == "td_lambda":
            out[t] = backup(t, reached + (lam * (out[t + 1] - reached) if linked[t] else 0))
        elif name == "retrace":
            trace = lam * min(ratios[t + 1], 1) * (out[t + 1] - rest["q"][t + 1]) if linked[t] else 0
            out[t] = backup(t, reached + trace)
        elif name == "vtrace":
            rho, c = min(ratios[t], rest["rho_max"]), min(ratios[t], rest["c_max"])
            trace = gamma * c * (out[t + 1] - values[t + 1]) if linked[t] else 0
            out[t] = values[t] + rho * (backup(t, reached) - values[t]) + trace
            advantages[t] = rho * (backup(t, out[t + 1] if linked[t] else reached) - values[t])
        else:
            end = t
            while linked[end] and end + 1 < t + rest["n"]:
                end += 1
            before = sum(gamma ** (k - t) * rewards[k] for k in range(t, end))
            out[t] = before + gamma ** (end - t) * backup(end, next_values[end])
    return out, advantages


def assert_matches_loop(name, case, outputs=None):
    outputs = call(name, case) if outputs is None else outputs
    dtype = case["rewards"].dtype
    for got, exact in zip(outputs, loop(name, case), strict=True):
        assert got.dtype == dtype
        # Half precision may round the result once, and may not accumulate its roundoff.
        slack = min(TOLERANCE[dtype], 1e-5) * exact.nan_to_num(0, 0, 0).abs().max().item()
        torch.testing.assert_close(
            got.cpu().double(), exact, rtol=TOLERANCE[dtype], atol=slack, equal_nan=True
        )
