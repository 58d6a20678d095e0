"""Under torchrun, ranks that share each batch must train as one process does on all of it."""

import copy

import fatwood
import torch
import torch.distributed as dist
from torch import nn


def train(model, part):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for x, y in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[part]), y[part]).backward()
        optimizer.step()
    return list(model.parameters())


dist.init_process_group("gloo")
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(64, 512), nn.GELU(), nn.LayerNorm(512), nn.Linear(512, 10))
batches = [(torch.randn(32, 64), torch.randint(10, [32])) for _ in range(5)]
alone = train(copy.deepcopy(net), slice(None))
shared = train(
    nn.parallel.DistributedDataParallel(net), slice(dist.get_rank(), None, dist.get_world_size())
)
torch.testing.assert_close(shared, alone)
assert set(fatwood.stats()["aten::gelu_backward"]) != {"torch"}
dist.destroy_process_group()
print("matches")
