"""What a policy's outputs mean: logits [..., A], or a mean and a log standard deviation [..., 2 D]."""

import numpy as np
from torch import Tensor

from rlspec import impl
from rlspec.impl.agents.spaces import Array
from rlspec.impl.primitives import log_policy


class Categorical:
    def mode(self, outputs: Array) -> Array:
        actions: Array = outputs.argmax(-1)
        return actions

    def sample(self, outputs: Array, rng: np.random.Generator) -> Array:
        return self.mode(outputs + rng.gumbel(size=outputs.shape))

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return log_policy(outputs).gather(-1, actions.unsqueeze(-1)).squeeze(-1)

    def entropy(self, outputs: Tensor) -> Tensor:
        return impl.categorical_entropy(outputs)

    def kl(self, outputs: Tensor, others: Tensor) -> Tensor:
        return impl.categorical_kl(outputs, others)


class Gaussian:
    """A sample is stored as drawn, so that its density is right. Only the environment gets it clipped."""

    def mode(self, outputs: Array) -> Array:
        return outputs[..., : outputs.shape[-1] // 2]

    def sample(self, outputs: Array, rng: np.random.Generator) -> Array:
        mean, log_std = self.mode(outputs), outputs[..., outputs.shape[-1] // 2 :]
        actions: Array = mean + np.exp(log_std) * rng.standard_normal(mean.shape, np.float32)
        return actions

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return impl.gaussian_log_prob(actions, *outputs.chunk(2, -1))

    def entropy(self, outputs: Tensor) -> Tensor:
        return impl.gaussian_entropy(outputs.chunk(2, -1)[1])

    def kl(self, outputs: Tensor, others: Tensor) -> Tensor:
        return impl.gaussian_kl(*outputs.chunk(2, -1), *others.chunk(2, -1))
