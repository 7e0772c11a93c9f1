"""What the operators on a batch of single steps share."""

from rlspec.spec.domains import Flag, Index
from rlspec.spec.hyperparameters import GAMMA, Interval
from rlspec.spec.record import BATCH, Array, Axis

STATES = Array("B", Index("S"))
ACTIONS = Array("B", Index("A"))
TERMINATED = Array("B", Flag())
ENDING: dict[str, Array | Interval] = {"terminated": TERMINATED, "gamma": GAMMA}
# For operators whose rows are dear to compute exactly, and share nothing, so that long batches show little.
FEW_ROWS = {BATCH: Axis("row", (17, 130), 1030)}
