"""Conventions that many losses share."""

from dataclasses import replace
from typing import Any

from rlspec import arithmetic as nx
from rlspec.spec.record import BATCH, Convention, Function, Operator


def _reduced(operator: Operator, reduction: str) -> Operator:
    batched = [name for name, array in operator.arrays.items() if array.axes[0] == BATCH]

    def wrap(mean_loss: Function) -> Function:
        def loss(**inputs: Any) -> Any:
            rows = len(inputs[batched[0]])
            if reduction == "sum":
                return mean_loss(**inputs) * rows
            return [mean_loss(**inputs | {name: [inputs[name][b]] for name in batched}) for b in range(rows)]

        return loss

    return operator.wrapped(
        wrap, outputs=dict.fromkeys(operator.outputs, "" if reduction == "sum" else BATCH)
    )


def _halved(operator: Operator, _: bool) -> Operator:
    def wrap(loss: Function) -> Function:
        return lambda **inputs: nx.each(lambda x: nx.constant(x) / 2, loss(**inputs))

    return operator.wrapped(wrap)


# For a loss that is the mean of one term a row.
REDUCTION = Convention(
    "reduction",
    {"mean": "the mean over the batch", "sum": "the sum over the batch", "none": "one loss a row"},
    _reduced,
)
# For a squared loss.
HALVED = Convention("halved", {False: "no factor 1/2", True: "a factor 1/2, as in optax.l2_loss"}, _halved)
# The registry gives this to every operator that holds some float inputs constant.
DETACH = Convention(
    "detach",
    {"inside": "the function detaches its constant inputs", "caller": "its caller must detach them"},
    lambda operator, _: replace(operator, detaches=False),
)
