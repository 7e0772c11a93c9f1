"""Returns and advantages of trajectories.

G(t, n) is the sum of gamma^k rewards[t+k] for k < n, plus gamma^n next_values[t+n-1] unless that step
terminated. left(t) counts the steps from t to the end of its episode or row.
"""

from rlspec.spec.returns.normalisation import *
from rlspec.spec.returns.off_policy import *
from rlspec.spec.returns.on_policy import *
