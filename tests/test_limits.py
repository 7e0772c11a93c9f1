"""Past each limit of docs/file-formats.md, the refusal is quick and clear, and needs little memory."""

import json
import math
import os
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from rlspec.checking.case_file import MAX_NUMBERS, MAX_STRETCH
from rlspec.generate.ladder import ladder
from rlspec.mdp import MDP, trajectories
from rlspec.spec import OPERATORS

# Reads each file that it is given, with 1 GiB of address space and 20 s of processor time.
READER = """
import json, resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
import rlspec
from rlspec.cli.solve import mdp_from

said = {}
for name in sys.argv[1:]:
    try:
        rlspec.replay(name, print) if name.startswith("case") else mdp_from(name, None, [])
    except ValueError as error:
        said[name] = str(error)
print(json.dumps(said))
"""
OUTCOME = {"state": 0, "action": 0, "probability": 1, "next_state": 0, "reward": 1}


def text(content):
    return lambda path: path.write_text(content())


def sparse(size):
    return lambda path: (path.touch(), os.truncate(path, size))


def mdp(replacing=("", ""), **changes):
    document = {"format": "rlspec-mdp", "version": 1, "n_states": 1, "n_actions": 1, "gamma": 0.5}
    return text(lambda: json.dumps(document | {"outcomes": [OUTCOME]} | changes).replace(*replacing))


def case(operator, **inputs):
    document = {"format": "rlspec-case", "version": 1, "dtype": "float32"}
    return text(lambda: json.dumps(document | {"operator": operator, "inputs": inputs}))


def archive(**changes):
    """A (type, shape) is written as a header with no data."""

    def write(path):
        arrays = {"transitions": np.ones((1, 1, 1)), "rewards": np.ones((1, 1)), "gamma": np.array(0.5)}
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as members:
            for name, array in (arrays | changes).items():
                with members.open(f"{name}.npy", "w") as file:
                    if isinstance(array, tuple):
                        header = {"descr": array[0], "shape": array[1], "fortran_order": False}
                        np.lib.format.write_array_header_1_0(file, header)
                    else:
                        np.save(file, array)

    return write


FILES = {
    "large.json": (sparse(2**33), "larger than the limit of 256 MiB"),
    "large.txt": (sparse(2**33), "larger than the limit of 4 MiB"),
    "many.json": (text(lambda: "[" + "[]," * 3_000_000 + "0]"), "limit of 5,000,000 values"),
    "powers.json": (text(lambda: "[" + "1e4000," * 600_000 + "0]"), 'it lacks "format"'),
    "nested.json": (text(lambda: "[" * 100_000), "nested too deeply"),
    "states.json": (mdp(n_states=5_000_001), "limit of 5,000,000"),
    "actions.json": (mdp(n_actions=10**18), "limit of 50,000,000"),
    "outcomes.json": (mdp(outcomes=[{}] * 500_001), "outcomes"),
    "exponent.json": (mdp(("0.5", "1e999999999")), "gamma: .* more than 4000 digits"),
    "whole.json": (mdp(('"n_states": 1', '"n_states": 1e999999999')), "n_states: .* more than 4000 digits"),
    "tower.json": (mdp(("0.5", "1e" + "9" * 99)), "more than 4000 digits"),
    "integer.json": (mdp(("0.5", "9" * 10**6)), "digits"),
    "fraction.json": (mdp(gamma="1/" + "9" * 5000), "4000 digits"),
    "denominators.json": (
        mdp(outcomes=[OUTCOME | {"probability": f"1/{10**3990 + i}"} for i in range(1000)]),
        "state 0, action 0: .* common denominator has more than 40,000 digits",
    ),
    "shape.npz": (archive(transitions=("<f8", (10**5, 10, 10**5))), "limit of 2 GiB"),
    "memory.npz": (archive(transitions=("<f8", (2**27,))), "more memory than there is"),
    "names.npz": (archive(action_names=("<U0", (10**11,))), "action_names has .* limit of 5,000,000"),
    "packed.npz": (
        archive(transitions=np.broadcast_to(np.int8(1), (7100, 1, 7100)), rewards=np.ones((7100, 1))),
        "50,410,000 outcomes are more than the limit",
    ),
    "case-steps.json": (
        case("aggregate_loss", losses=[[0] * 200_000], mask=[[1] * 200_000]),
        "200,000 tokens, and the limit for aggregate_loss is",
    ),
    "case-numbers.json": (case("ddpg_actor_loss", q=[0] * 1_000_001), "limit of 1,000,000"),
    "case-count.json": (
        case("log_counts", states=[0], actions=[0], n_states=10**9, n_actions=1),
        "n_states is 1,000,000,000, and the limit for log_counts is 2,000",
    ),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, (write, _) in FILES.items():
        write(folder / name)
    done = subprocess.run(
        [sys.executable, "-c", READER, *FILES],
        cwd=folder,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_each_refusal_names_the_file_and_the_limit(refusals):
    for name, (_, cause) in FILES.items():
        assert re.match(f"cannot read {name}: .*{cause}", refusals[name]), refusals[name]


def test_no_case_that_a_check_saves_is_too_large_to_read():
    for operator in OPERATORS.values():
        rungs = ladder(operator)
        for sizes in {tuple(recipe.sizes.items()) for recipe in (*rungs.core, *rungs.rest, *rungs.deep)}:
            sizes = dict(sizes)
            assert all(sizes[name] <= MAX_STRETCH * x.longest for name, x in operator.input_axes.items())
            numbers = sum(math.prod(map(sizes.get, array.axes)) for array in operator.arrays.values())
            assert numbers < MAX_NUMBERS, operator.name


def test_an_endless_horizon_is_refused():
    with pytest.raises(ValueError, match="at most 10,000"):
        trajectories(MDP.from_arrays([[[1]]], [[0]], 0.5), [0], horizon=10**12)
