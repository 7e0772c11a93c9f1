"""Returns and advantages of trajectories.

Flags describe the step just taken, and a step has ended if either is set or its row ends. next_values[t] is
the value of the state that step t really reached. An end bootstraps from it, unless the step terminated.
"""

from rlspec.spec.returns.normalisation import *
from rlspec.spec.returns.off_policy import *
from rlspec.spec.returns.on_policy import *
