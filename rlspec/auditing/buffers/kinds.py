"""What each kind of structure is made with, and what is done to it."""

from itertools import product
from typing import Any

from rlspec.auditing.buffers import archives
from rlspec.auditing.buffers.prioritised import PRIORITIES, PrioritisedRun
from rlspec.auditing.buffers.replay import FIELDS, RingRun
from rlspec.auditing.buffers.run import Kind
from rlspec.auditing.buffers.sequences import SequenceRun
from rlspec.auditing.buffers.targets import TargetRun

_RING: dict[str, Any] = {"capacity": (1, 2, 3, 4, 5, 8, 17), "envs": (1, 2, 3), "continuous": (False, True)}
_OPTIONAL: dict[str, Any] = {"envs": 1, "continuous": False}
_N_STEP: dict[str, Any] = {"n": (1, 2, 3, 5), "gamma": (0.5, 1.0, 0.0, 0.9)}
_TAIL = {"tail": ("short", "withheld", "queued", "queued-per-env")}
_ENDS = (".", ".", ".", ".", ".", "T", "X", "B", ".T", ".X", "TX", "XT", "..T", "X.B", "TTT")
_REPLAY_MOVES: dict[str, Any] = {"add": (_ENDS, 1), "extend": (_ENDS, 10), "cut": ((), 0), "reload": ((), 0)}
_RELOAD = {"reload": "saving and loading (no state_dict)"}
_INDEPENDENCE = {"independence": "whether draws are independent (too few rows to draw from)"}
_REPLAY_GAPS = {
    "envs": "several environments (make takes no envs)",
    "extend": "batch inserts (no extend)",
    "large": "batches larger than the buffer (it refuses them)",
    "cut": "outside resets (no cut)",
    "continuous": "continuous actions (not returned, or no continuous=True)",
    **_INDEPENDENCE,
    **_RELOAD,
    **{name: f"{name} (not returned)" for name in FIELDS[1:-1]},
}

_CANDIDATES = tuple(product(archives.FITNESSES, archives.COORDINATES, archives.COORDINATES))
_ARCHIVE_MOVES: dict[str, Any] = {"add": (_CANDIDATES, 6), "reload": ((), 0)}
_ARCHIVE_GAPS = {
    **_RELOAD,
    "frequencies": "drawing parents (no sample)",
    **_INDEPENDENCE,
    "fitness": "the stored fitness (not returned)",
    "descriptors": "the stored descriptors (not returned)",
    "finite": "fitness or descriptors that are not finite",
}
_TIES = {"ties": ("keep", "replace")}
_CENTROIDS = (
    ((0.5, 0.5),),
    ((0.25, 0.5), (0.75, 0.5)),
    ((0.125,), (0.375,), (0.875,)),
    ((0.25, 0.25), (0.75, 0.25), (0.25, 0.75), (0.75, 0.75)),
    ((-30.0, 5.0), (-10.0, -20.0), (400.0, 10.0), (15.0, -5.0), (150.0, 0.3)),
    tuple((k * 7 % 16 / 16, k * 5 % 32 / 32, k / 32) for k in range(24)),
)

KINDS = {
    "ring": Kind(RingRun, _RING, _REPLAY_MOVES, _REPLAY_GAPS, _OPTIONAL),
    "n_step": Kind(RingRun, _RING | _N_STEP, _REPLAY_MOVES, _REPLAY_GAPS, _OPTIONAL, _TAIL),
    "sequence": Kind(
        SequenceRun,
        _RING | {"length": (1, 2, 3, 4)},
        _REPLAY_MOVES,
        _REPLAY_GAPS,
        _OPTIONAL,
        {"starts": ("anywhere", "whole", "episode", "episode-first")},
    ),
    "prioritised": Kind(
        PrioritisedRun,
        _RING | {"alpha": (1.0, 0.5, 0.7), "beta": (1.0, 0.4, 0.0), "epsilon": (1e-6, 0.125)} | _N_STEP,
        _REPLAY_MOVES | {"update": (tuple(product(range(6), PRIORITIES)), 5)},
        _REPLAY_GAPS
        | {
            "update": "priority updates",
            "weights": "importance weights (not returned, or no beta)",
            "zero": "priorities of zero (no epsilon of 0.001 or more)",
            "stale": "updates of overwritten items",
        },
        _OPTIONAL | {"beta": None, "epsilon": 0.0, "n": None, "gamma": None},
        {"new": ("ever", "stored"), "duplicates": ("last", "largest", "first")} | _TAIL,
    ),
    "recent": Kind(
        RingRun,
        {"fraction": (0.5, 1.0, 0.25, 0.125), "envs": (1, 2), "continuous": (False, True)},
        _REPLAY_MOVES,
        _REPLAY_GAPS,
        _OPTIONAL,
    ),
    "grid": Kind(
        archives.GridRun,
        {
            "shape": ((1,), (2,), (2, 2), (3, 2), (4, 5), (2, 3, 4)),
            "low": (0.0, -1.0, 0.5),
            "high": (1.0, 3.0, 1024.0),
        },
        _ARCHIVE_MOVES,
        _ARCHIVE_GAPS,
        conventions=_TIES | {"outside": ("clipped", "dropped", "refused")},
    ),
    "cvt": Kind(archives.CVTRun, {"centroids": _CENTROIDS}, _ARCHIVE_MOVES, _ARCHIVE_GAPS, conventions=_TIES),
    "dns": Kind(
        archives.DNSRun,
        {"capacity": (1, 2, 3, 4, 8), "k": (1, 2, 3, 9)},
        _ARCHIVE_MOVES,
        _ARCHIVE_GAPS,
        conventions={"selection": ("elitist", "published"), "rivals": ("as-fit", "fitter")},
    ),
    "unstructured": Kind(
        archives.UnstructuredRun,
        {"radius": (0.01, 1.0)},
        _ARCHIVE_MOVES,
        _ARCHIVE_GAPS
        | {"near": "descriptors about a radius apart or near several elites, and a full archive"},
        conventions=_TIES,
    ),
    "target": Kind(
        TargetRun,
        {"period": (1, 2, 3, 4), "tau": (1.0, 0.25, 0.005, 0.75)},
        {"step": ((), 0), "train": ((), 0), "reload": ((), 0)},
        _RELOAD,
        {"period": 1, "tau": 1.0},
        {"first": ("after-a-period", "at-once"), "buffers": ("copied", "averaged", "own")},
    ),
}
