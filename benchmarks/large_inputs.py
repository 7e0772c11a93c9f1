"""Processor time and peak memory of whole commands, on usual inputs and on ten times those.

python -m benchmarks.large_inputs
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from fractions import Fraction
from pathlib import Path

import numpy as np

GAE = """
import numpy as np

def gae(rewards, values, next_values, terminated, truncated, gamma, lam):
    advantages = rewards + gamma * next_values * ~terminated - values
    decay = gamma * lam * ~(terminated | truncated)
    for t in reversed(range(rewards.shape[1] - 1)):
        advantages[:, t] += decay[:, t] * advantages[:, t + 1]
    return advantages
"""


def rlspec(*words):
    """Seconds and MiB. The peak is that of the largest process."""
    process = subprocess.Popen([sys.executable, "-m", "rlspec", *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def garnet(states, suffix):
    rlspec(
        "solve", "garnet", "--set", f"n_states={states}", "--set", "n_actions=4", "--save", f"mdp.{suffix}"
    )
    return "solve", f"mdp.{suffix}"


def long_fractions(digits):
    def outcomes(state, action):
        stay = Fraction(10**digits // (2 + state + action), 10**digits)
        for to, chance in ((state, stay), ((state + action + 1) % 20, 1 - stay)):
            yield {
                "state": state,
                "action": action,
                "probability": str(chance),
                "next_state": to,
                "reward": to,
            }

    rows = [outcome for state in range(20) for action in range(2) for outcome in outcomes(state, action)]
    document = {"format": "rlspec-mdp", "version": 1, "n_states": 20, "n_actions": 2, "gamma": 0.9}
    Path("mdp.json").write_text(json.dumps(document | {"outcomes": rows}))
    return "solve", "mdp.json"


def rollout(steps):
    rewards, values = np.random.default_rng(0).normal(size=(2, 1, steps + 1)).astype(np.float32)
    arrays = {"rewards": rewards[:, 1:], "values": values[:, :-1], "next_values": values[:, 1:]}
    arrays |= dict.fromkeys(("terminated", "truncated"), np.zeros((1, steps), bool))
    inputs = {name: array.tolist() for name, array in arrays.items()} | {"gamma": 0.99, "lam": 0.95}
    document = {"format": "rlspec-case", "version": 1, "operator": "gae", "dtype": "float32"}
    Path("case.json").write_text(json.dumps(document | {"arrays": "numpy", "inputs": inputs}))
    Path("mine.py").write_text(GAE)
    return "replay", "case.json", "mine.py:gae"


INPUTS = [
    ("states in JSON", 1000, lambda size: garnet(size, "json")),
    ("states in .npz", 100_000, lambda size: garnet(size, "npz")),
    ("digits", 20, long_fractions),
    ("steps", 2048, rollout),
]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for noun, usual, prepare in INPUTS:
            for size in (usual, 10 * usual):
                command = prepare(size)
                seconds, memory = rlspec(*command)
                length = Path(command[1]).stat().st_size / 2**20
                print(
                    f"{size:,} {noun}: {length:.2f} MiB file, {seconds:.1f} s, {memory:.0f} MiB", flush=True
                )
