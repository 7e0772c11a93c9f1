"""MDPs as NumPy archives."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlspec.files import reading, write_atomically
from rlspec.mdp.arrays import from_columns, outcomes_of
from rlspec.mdp.model import MDP, start_literal
from rlspec.mdp.numbers import Number, literal
from rlspec.mdp.outcomes import MAX_STATES, Outcomes, check_size
from rlspec.mdp.table import OutcomeTable
from rlspec.npz import Sizes, read_arrays

VERSION = 1
MAX_UNPACKED_BYTES = 2 * 2**30
# Entries that become Python objects take about 100 bytes each, however well they compress.
MAX_OBJECTS = MAX_STATES
COLUMNS = ("probabilities", "next_states", "rewards", "terminated")
SHARED = {"gamma", "start", "action_names", "layout"}


def load(path: Path, gamma: Number | None) -> MDP:
    arrays = read_arrays(path, _check_room)
    with reading(path):
        return _mdp_of(arrays, gamma)


def _check_room(arrays: Sizes) -> None:
    if sum(size * dtype.itemsize for size, dtype in arrays.values()) > MAX_UNPACKED_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**30} GiB")
    for name, (size, dtype) in arrays.items():
        stays_numeric = dtype.kind in "fiub" and name in ("transitions", "offsets", *COLUMNS)
        if size > MAX_OBJECTS and not stays_numeric:
            raise ValueError(f"{name:.40} has {size:,} entries, more than the limit of {MAX_OBJECTS:,}")


def _mdp_of(arrays: Mapping[str, np.ndarray], gamma: Number | None) -> MDP:
    dense = "offsets" not in arrays
    needed = {"transitions", "rewards"} if dense else {"version", "n_actions", "offsets", *COLUMNS}
    needed |= {"gamma"} if gamma is None else set()
    if missing := needed - set(arrays):
        raise ValueError(f"it lacks the arrays {sorted(missing)}, and has {sorted(arrays)}")
    if unknown := set(arrays) - needed - SHARED - {"terminated"}:
        raise ValueError(f"it has the unknown arrays {sorted(unknown)}")
    if dense:
        # Before each of them is given an index, at 16 bytes apiece.
        check_size(1, 1, int(np.count_nonzero(arrays["transitions"])))
        outcomes = outcomes_of(arrays["transitions"], arrays["rewards"], arrays.get("terminated"))
    else:
        outcomes = _from_table(arrays)
    labels = {
        name: list(map(str, arrays[name].flat)) for name in ("action_names", "layout") if name in arrays
    }
    start = arrays["start"][()] if "start" in arrays else 0
    discount: Any = arrays["gamma"].squeeze() if gamma is None else gamma
    return MDP(outcomes, discount, start, **labels)


def _from_table(arrays: Mapping[str, np.ndarray]) -> Outcomes:
    if arrays["version"].tolist() != VERSION:
        raise ValueError(f"its version is {arrays['version']}, and this rlspec reads version {VERSION}")
    n_actions, offsets, columns = (
        arrays["n_actions"].tolist(),
        arrays["offsets"],
        [arrays[c] for c in COLUMNS],
    )
    if not isinstance(n_actions, int) or n_actions < 1 or offsets.ndim != 1 or (len(offsets) - 1) % n_actions:
        raise ValueError("offsets must have n_states * n_actions + 1 entries")
    if offsets.dtype.kind != "i" or columns[1].dtype.kind != "i" or columns[3].dtype.kind != "b":
        raise ValueError("offsets and next_states must be signed integers, and terminated boolean")
    check_size((len(offsets) - 1) // n_actions, n_actions, columns[0].size)
    if offsets[0] or (np.diff(offsets) < 0).any() or any(c.shape != (offsets[-1],) for c in columns):
        raise ValueError(f"offsets must rise from 0 to the length of each of {', '.join(COLUMNS)}")
    return from_columns(n_actions, offsets, columns)


def save(mdp: MDP, path: Path) -> None:
    offsets, columns = _lossless_columns(mdp.outcomes)
    start = start_literal(mdp)
    arrays: dict[str, Any] = {
        "version": VERSION,
        "n_actions": mdp.n_actions,
        "gamma": str(literal(mdp.gamma)),
        "start": start if isinstance(start, int) else list(map(str, start)),
        "offsets": offsets,
        **dict(zip(COLUMNS, columns, strict=True)),
        **{name: label for name in ("action_names", "layout") if (label := getattr(mdp, name))},
    }
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    try:
        _check_room({name: (array.size, array.dtype) for name, array in arrays.items()})
    except ValueError as error:
        raise ValueError(f"this MDP is too large to be read back: {error}") from None
    write_atomically(path, lambda file: np.savez(file, **arrays))


def _lossless_columns(outcomes: Outcomes) -> tuple[np.ndarray, Sequence[np.ndarray]]:
    """Float64 if that reads back as the same fractions, and otherwise their text."""
    try:
        table = OutcomeTable.of(outcomes)
        if table is outcomes or from_columns(table.n_actions, table.offsets, table.columns()) == outcomes:
            return table.offsets, table.columns()
    except ValueError:
        pass  # a reward is beyond float64
    rows = [row for state in outcomes for row in state]
    flat = [(str(literal(p)), s, str(literal(r)), ended) for row in rows for p, s, r, ended in row]
    return np.cumsum([0, *map(len, rows)]), [np.array(column) for column in zip(*flat, strict=True)]
