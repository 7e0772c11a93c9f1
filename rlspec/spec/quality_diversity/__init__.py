"""Archives of diverse solutions, and the parts of a critic that has no target network."""

from rlspec.spec.quality_diversity.archives import *
from rlspec.spec.quality_diversity.critic import *
from rlspec.spec.quality_diversity.novelty import *
