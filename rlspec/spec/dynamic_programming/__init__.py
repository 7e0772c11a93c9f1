"""Values of a known MDP."""

from rlspec.spec.dynamic_programming.control import *
from rlspec.spec.dynamic_programming.evaluation import *
