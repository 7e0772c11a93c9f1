"""A policy's outputs mean what they do to torch.distributions, with any leading axes."""

import numpy as np
import torch
from torch import distributions

from rlspec.impl.agents.distributions import Categorical, Gaussian
from tests.agents.textbook import close

OUTPUTS, OTHERS = torch.randn(2, 4, 5, 6, generator=torch.Generator().manual_seed(0))


def assert_agrees(ours, theirs):
    first, second = theirs(OUTPUTS), theirs(OTHERS)
    assert ours.mode(OUTPUTS.numpy()) == close(first.mode)
    assert ours.log_prob(OUTPUTS, second.mode).numpy() == close(first.log_prob(second.mode))
    assert ours.entropy(OUTPUTS).numpy() == close(first.entropy())
    assert ours.kl(OUTPUTS, OTHERS).numpy() == close(distributions.kl_divergence(first, second))


def normal(outputs):
    return distributions.Independent(distributions.Normal(outputs[..., :3], outputs[..., 3:].exp()), 1)


def test_logits_are_a_categorical_distribution():
    assert_agrees(Categorical(), lambda outputs: distributions.Categorical(logits=outputs))


def test_means_and_log_deviations_are_independent_normals():
    assert_agrees(Gaussian(), normal)
    noise = torch.tensor(np.random.default_rng(0).standard_normal((4, 5, 3), np.float32))
    drawn = Gaussian().sample(OUTPUTS.numpy(), np.random.default_rng(0))
    assert drawn == close(normal(OUTPUTS).mean + normal(OUTPUTS).stddev * noise)
