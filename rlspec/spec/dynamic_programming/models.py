"""The inputs that describe an MDP, and the models on which solvers go wrong."""

from typing import Any

import numpy as np

from rlspec.spec.domains import Simplex
from rlspec.spec.floats import NumpyArray
from rlspec.spec.record import Array, Axis

MODEL = {"transitions": Array("S A S", Simplex()), "rewards": Array("S A")}
POLICY = Array("S A", Simplex())
START = Array("S", Simplex())
# For the operators whose oracle solves or sweeps many times.
SMALL_MODELS = {"S": Axis("state", (7, 17), 34), "A": Axis("action", (7, 17), 40)}


def slow_chain(transitions: NumpyArray, rewards: NumpyArray) -> dict[str, Any]:
    """A corridor that pays only at its far end, so that values spread one state a sweep."""
    states, actions, _ = transitions.shape
    reached = np.minimum(np.arange(states)[:, None] + (np.arange(actions) == actions - 1), states - 1)
    paid = np.where(
        np.arange(states)[:, None] == states - 1,
        np.abs(rewards),
        np.abs(rewards[-1]).max() / 16 * (reached == np.arange(states)[:, None]),
    )
    return {"transitions": np.eye(states)[reached], "rewards": paid}


def absorbing_states(transitions: NumpyArray) -> dict[str, Any]:
    """No state reaches another, so nothing mixes."""
    return {"transitions": np.broadcast_to(np.eye(len(transitions))[:, None], transitions.shape)}


def identical_rows(transitions: NumpyArray) -> dict[str, Any]:
    """Every state and action leads to the same distribution."""
    return {"transitions": np.broadcast_to(transitions[0, 0], transitions.shape)}


def patience_pays(transitions: NumpyArray, gamma: float) -> dict[str, Any]:
    """From the first state, an income for ever just beats a lump sum, which takes many sweeps to see."""
    states, actions, _ = transitions.shape
    reached, paid = np.full((states, actions), states - 1), np.zeros((states, actions))
    paid[0] = 0.9 * gamma / (1 - gamma)
    if states > 2:
        reached[0, -1], paid[0, -1], reached[1], paid[1] = 1, 0, 1, 1
    return {"transitions": np.eye(states)[reached], "rewards": paid}


def free_to_stay(transitions: NumpyArray, rewards: NumpyArray) -> dict[str, Any]:
    """The first action stays put for nothing, and every other costs."""
    stays = np.arange(rewards.shape[1]) == 0
    itself = np.eye(len(transitions))[:, None]
    return {
        "transitions": np.where(stays[:, None], itself, transitions),
        "rewards": -np.abs(rewards) * ~stays + 0.0,
    }


def unpaid_end(transitions: NumpyArray, rewards: NumpyArray) -> dict[str, Any]:
    """The last state absorbs and pays nothing, as an episode's end is usually written."""
    is_last = np.arange(len(rewards)) == len(rewards) - 1
    return {
        "transitions": np.where(is_last[:, None, None], is_last, transitions),
        "rewards": np.where(is_last[:, None], 0, rewards),
    }


MODEL_CORNERS = (slow_chain, absorbing_states, identical_rows, free_to_stay, unpaid_end)
