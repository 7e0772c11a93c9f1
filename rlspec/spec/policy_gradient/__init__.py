"""Policy-gradient losses, the distributions that they are built on, and the parts of a TRPO step."""

from rlspec.spec.policy_gradient.distributions import *
from rlspec.spec.policy_gradient.losses import *
from rlspec.spec.policy_gradient.trust_region import *
