"""Outcomes from and to arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlspec.mdp.numbers import ONE, ZERO, named_exact, to_numpy
from rlspec.mdp.outcomes import Outcomes, check_size, checked_outcomes, expected_reward
from rlspec.mdp.table import OutcomeTable

# Above this many outcomes, numeric arrays stay float64 columns until exact outcomes are asked for.
MAX_EAGER_OUTCOMES = 500
# Narrower floats wait longer, since in float64 they no longer read as the short numbers that were meant.
MAX_EAGER_NARROW_OUTCOMES = 20_000
MAX_DENSE_ENTRIES = 250_000_000


class Rows(NamedTuple):
    """Row i of a matrix has its entries at offsets[i]:offsets[i + 1]. A target may come twice."""

    offsets: np.ndarray
    targets: np.ndarray
    probabilities: np.ndarray

    def sparse(self, width: int) -> Any:
        from scipy.sparse import csr_array

        columns = self.probabilities.copy(), self.targets.astype(np.int32), self.offsets.astype(np.int32)
        matrix = csr_array(columns, shape=(len(self.offsets) - 1, width))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    def dense(self, width: int) -> np.ndarray:
        height = len(self.offsets) - 1
        cells = np.repeat(np.arange(height) * width, np.diff(self.offsets)) + self.targets
        return np.bincount(cells, self.probabilities, minlength=height * width).reshape(height, width)


def outcomes_of(transitions: Any, rewards: Any, terminated: Any) -> Outcomes:
    rewards = _dense(rewards, "rewards")
    if rewards.ndim not in (2, 3):
        raise ValueError(f"rewards must be [S,A] or [S,A,S], and have shape {list(rewards.shape)}")
    n_states, n_actions = rewards.shape[:2]
    check_size(n_states, n_actions)
    shape = (n_states, n_actions, n_states)
    offsets, next_states, probabilities = _entries(transitions, shape)
    flags = None if terminated is None else _flags(terminated, shape)
    if rewards.ndim == 3 and rewards.shape != shape:
        raise ValueError(f"rewards must be [S,A] or [S,A,S], and have shape {list(rewards.shape)}")
    if rewards.ndim == 3 and rewards.dtype.kind == "f":
        for state, action, next_state in np.argwhere(~np.isfinite(rewards))[:1]:
            named_exact(rewards[state, action, next_state], f"state {state}, action {action}: reward")
    lengths = np.diff(offsets)

    def by_outcome(array: np.ndarray) -> Any:
        if array.ndim == 2:
            return np.repeat(array.ravel(), lengths)
        if array.ndim == 3:
            return array.reshape(-1, n_states)[np.repeat(np.arange(len(lengths)), lengths), next_states]
        return array[next_states]

    ends = np.zeros(len(next_states), bool) if flags is None else by_outcome(flags)
    return from_columns(n_actions, offsets, (probabilities, next_states, by_outcome(rewards), ends))


def from_columns(n_actions: int, offsets: np.ndarray, columns: Sequence[np.ndarray]) -> Outcomes:
    """Outcomes from the columns of an `OutcomeTable`, in any dtype. It may keep them, uncopied."""
    probabilities, next_states, rewards, terminated = columns
    narrow = any(c.dtype.kind == "f" and c.dtype.itemsize < 8 for c in (probabilities, rewards))
    most_eager = MAX_EAGER_NARROW_OUTCOMES if narrow else MAX_EAGER_OUTCOMES
    if len(rewards) > most_eager and _fits_float64(probabilities) and _fits_float64(rewards):
        return OutcomeTable(
            n_actions,
            offsets,
            probabilities.astype(np.float64, copy=False),
            next_states,
            rewards.astype(np.float64, copy=False),
            terminated,
        ).check()
    # tolist() would widen float32, and so lose how coarsely each number was rounded.
    flat = list(zip(*(list(c) if c.dtype.kind == "f" else c.tolist() for c in columns), strict=True))
    rows = [flat[begin:end] for begin, end in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True)]
    return checked_outcomes([rows[first : first + n_actions] for first in range(0, len(rows), n_actions)])


def arrays_of(outcomes: Outcomes, *, exact: bool, sparse: bool) -> tuple[Any, np.ndarray]:
    if exact and sparse:
        raise ValueError("SciPy's sparse arrays cannot hold Fractions: choose exact or sparse")
    if exact:
        return _exact_arrays(outcomes)
    rows, rewards = rows_of(OutcomeTable.of(outcomes))
    size, n_actions = rewards.shape
    if sparse:
        return rows.sparse(size), rewards
    _check_dense_size(size, n_actions)
    return rows.dense(size).reshape(size, n_actions, size), rewards


def rows_of(table: OutcomeTable) -> tuple[Rows, np.ndarray]:
    """Transitions and expected rewards [S,A], with one more state, which absorbs, if anything terminates."""
    size, n_actions = len(table) + bool(table.terminated.any()), table.n_actions
    probabilities = table.normalised_probabilities()
    rewards = np.zeros((size, n_actions))
    rewards.ravel()[: len(table) * n_actions] = (
        table.rewards[table.offsets[:-1]]
        if table.has_one_reward_a_pair
        else table.sum_by_pair(probabilities * table.rewards)
    )
    offsets, targets = table.offsets.astype(np.uint32), table.next_states.astype(np.uint32)
    if size > len(table):
        targets[table.terminated] = size - 1
        offsets = np.concatenate([offsets, offsets[-1] + np.arange(1, n_actions + 1, dtype=np.uint32)])
        targets = np.concatenate([targets, np.full(n_actions, size - 1, np.uint32)])
        probabilities = np.concatenate([probabilities, np.ones(n_actions)])
    return Rows(offsets, targets, probabilities), rewards


def _exact_arrays(outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray]:
    n_states, n_actions = len(outcomes), len(outcomes[0])
    _check_dense_size(n_states, n_actions)
    size = n_states + any(outcome.terminated for rows in outcomes for row in rows for outcome in row)
    transitions, rewards = np.full((size, n_actions, size), ZERO), np.full((size, n_actions), ZERO)
    transitions[n_states:, :, -1] = ONE
    for state, rows in enumerate(outcomes):
        for action, row in enumerate(rows):
            rewards[state, action] = expected_reward(row)
            for probability, next_state, _, terminated in row:
                transitions[state, action, -1 if terminated else next_state] += probability
    return transitions, rewards


def _check_dense_size(n_states: int, n_actions: int) -> None:
    if n_states * n_actions * n_states > MAX_DENSE_ENTRIES:
        raise ValueError(f"{n_states:,} states are too many for dense transitions: pass sparse=True")


def _entries(transitions: Any, shape: tuple[int, int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each pair's non-zero entries begin, and their next states and probabilities."""
    flat_shape = (shape[0] * shape[1], shape[2])
    is_sparse = hasattr(transitions, "tocoo")
    transitions = transitions if is_sparse else _dense(transitions, "transitions")
    if transitions.shape != shape and not (is_sparse and transitions.shape == flat_shape):
        expected = f"[S,A,S] = {list(shape)}" + (f" or [S*A,S] = {list(flat_shape)}" if is_sparse else "")
        raise ValueError(
            f"transitions have shape {list(transitions.shape)}, but rewards of {shape[0]} states and "
            f"{shape[1]} actions call for {expected}"
        )
    flat = transitions.reshape(flat_shape)
    if is_sparse:
        flat = flat.tocsr(copy=True)
        flat.sum_duplicates()
        if not flat.data.all():
            flat.eliminate_zeros()
        check_size(*shape[:2], flat.nnz)
        return flat.indptr.astype(np.int64), flat.indices, flat.data
    possible = flat != 0
    check_size(*shape[:2], int(np.count_nonzero(possible)))
    cells = np.flatnonzero(possible)
    firsts = np.arange(flat_shape[0] + 1) * flat_shape[1]
    offsets, probabilities = np.searchsorted(cells, firsts), flat.ravel()[cells]
    cells -= np.repeat(firsts[:-1], np.diff(offsets))
    return offsets, cells, probabilities


def _flags(terminated: Any, shape: tuple[int, int, int]) -> np.ndarray:
    flags = _dense(terminated, "terminated")
    if flags.shape not in (shape[:1], shape[:2], shape) or not ((flags == 0) | (flags == 1)).all():
        raise ValueError(f"terminated must hold flags [S], [S,A] or [S,A,S] = {list(shape)}")
    return flags.astype(bool)


def _dense(array: Any, name: str) -> np.ndarray:
    if hasattr(array, "toarray"):
        return np.asarray(array.toarray())
    if not isinstance(array, list | tuple):
        return to_numpy(array)
    cells = np.array(_with_scalars(array), dtype=object)
    for index in np.ndindex(cells.shape) if cells.size and isinstance(cells.flat[0], list) else ():
        if not isinstance(cells[index], list) or len(cells[index]) != len(cells.flat[0]):
            where = ", ".join(f"{axis} {i}" for axis, i in zip(("state", "action"), index, strict=False))
            raise ValueError(f"{name} are ragged: {where} does not have {len(cells.flat[0])} entries")
    return cells


def _with_scalars(nested: Any) -> Any:
    """Nested lists, with any arrays inside opened into scalars that keep their precision."""
    if hasattr(nested, "tocoo"):
        raise ValueError("give one sparse array [S*A,S], not a list of them")
    if getattr(nested, "ndim", 0):
        nested = list(to_numpy(nested))
    if not isinstance(nested, list | tuple):
        return nested
    if len(nested) and (isinstance(nested[0], list | tuple) or getattr(nested[0], "ndim", 0)):
        return [_with_scalars(member) for member in nested]
    return list(nested)


def _fits_float64(column: np.ndarray) -> bool:
    if column.dtype.kind in "iub":
        return bool(column.min() > -(2**47) and column.max() < 2**47)
    return column.dtype.kind == "f" and column.dtype.itemsize <= 8
