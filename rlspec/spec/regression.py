"""How the losses that regress on a target weigh an error."""

from rlspec import arithmetic as nx
from rlspec.arithmetic import Number
from rlspec.spec.record import Convention

# For a Huber loss with a threshold of its own.
SMOOTH_L1 = Convention(
    "smooth_l1", {False: "Huber's own scale", True: "divided by the threshold, as in smooth_l1_loss and IQN"}
)
# For a squared loss. It reaches the definition as the `distance` of `error_cost`.
DISTANCE = Convention(
    "distance",
    {
        "squared": "the squared error",
        "huber": "Huber's loss with a threshold of 1, as in SB3's DQN and TorchRL's PPO and IQL",
    },
)


def huber(u: Number, delta: Number) -> Number:
    return u**2 / 2 if abs(u) <= delta else delta * (abs(u) - delta / 2)


def error_cost(u: Number, distance: str) -> Number:
    return u**2 if distance == "squared" else huber(u, nx.constant(1))
