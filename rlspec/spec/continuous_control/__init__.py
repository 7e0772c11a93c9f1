"""DDPG, TD3 and SAC, and the discounted linear-quadratic regulator that is their ground truth."""

from rlspec.spec.continuous_control.deterministic import *
from rlspec.spec.continuous_control.lqr import *
from rlspec.spec.continuous_control.soft import *
