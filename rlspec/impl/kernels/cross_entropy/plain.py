"""The cross-entropy in plain torch."""

import torch
from torch import Tensor


def loss(logits: Tensor, target_probs: Tensor) -> Tensor:
    # An atom that both sides rule out costs nothing, where 0 log 0 would be NaN.
    log_probs = torch.where(target_probs == 0, 0, logits.log_softmax(-1))
    return -(target_probs * log_probs).sum(-1).mean()
