import pytest
import torch

from rlspec import impl


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("target_dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_a_td_loss_has_the_dtype_of_q_and_a_gradient_whatever_the_targets_dtype(dtype, target_dtype):
    q = torch.tensor([[1.0, 3]], dtype=dtype, requires_grad=True)
    loss = impl.huber_td_loss(q, torch.tensor([1]), torch.tensor([0.5], dtype=target_dtype), None, 1)
    loss.backward()
    assert (loss.dtype, loss.item(), q.grad.tolist()) == (dtype, 2, [[0, 1]])
