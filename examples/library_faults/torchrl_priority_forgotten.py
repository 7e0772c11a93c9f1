"""TorchRL resets the highest priority within a buffer to 1 when one item that has it is overwritten."""

import torch
import torchrl
from torchrl.data import ListStorage, PrioritizedSampler, ReplayBuffer

sampler = PrioritizedSampler(2, alpha=1.0, beta=1.0, max_priority_within_buffer=True)
buffer = ReplayBuffer(storage=ListStorage(2), sampler=sampler)
buffer.extend(torch.tensor([0, 1]))
buffer.update_priority(torch.tensor([0, 1]), torch.tensor([8.0, 8.0]))
buffer.add(torch.tensor(2))
buffer.add(torch.tensor(3))

# A weight is the least priority over the item's own, so equal priorities give weights of 1.
weights = buffer.sample(1000, return_info=True)[1]["priority_weight"]
print(f"torchrl {torchrl.__version__}: capacity 2, priorities 8 and 8, two more items; the least weight")
print("got", round(weights.min().item(), 4))
print("exact", 1.0)
