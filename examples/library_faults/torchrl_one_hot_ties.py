"""With one-hot actions, TorchRL's greedy action marks every tied entry, so DQN's target sums their values."""

import torch
import torchrl
from tensordict import TensorDict
from torchrl.modules import QValueActor
from torchrl.objectives import DQNLoss

q = torch.nn.Linear(1, 2)
torch.nn.init.zeros_(q.weight)
torch.nn.init.constant_(q.bias, 8)
loss = DQNLoss(QValueActor(q, action_space="one-hot"), action_space="one-hot", delay_value=True)
loss.make_value_estimator(gamma=0.5)
zero = torch.zeros(1, 1)
after = {"observation": zero, "reward": zero, "done": zero.bool(), "terminated": zero.bool()}
step = TensorDict({"observation": zero, "action": torch.tensor([[1, 0]]), "next": after}, [1])

print(f"torchrl {torchrl.__version__}: r = 0, gamma = 1/2, Q = Q_target = (8, 8)")
print("got", loss.value_estimator.value_estimate(step, target_params=loss.target_value_network_params).item())
print("exact", 4.0)
