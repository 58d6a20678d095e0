"""Two ranks that exchange the device's tensors. Arguments: a store's file, and any back end."""

import copy
import sys
import time
from datetime import timedelta

import fatwood
import torch
import torch.distributed as dist
from comparing import same
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.nn.parallel import DistributedDataParallel


def collectives(rank, device):
    def of(*values):
        return torch.tensor(values, dtype=torch.float32, device=device)

    x = of(1, 2, 3, 4) * (rank + 1)
    dist.all_reduce(x[:2])
    same(x, of(3, 6, 3 * (rank + 1), 4 * (rank + 1)))
    [result] = dist.broadcast(x, 1, async_op=True).get_future().wait()
    assert result.data_ptr() == x.data_ptr()
    same(x, of(3, 6, 6, 8))
    work = dist.all_reduce(x, dist.ReduceOp.MAX, async_op=True)
    while not work.is_completed():
        time.sleep(0.001)
    pieces, whole = [of(9), of(9)], of(9, 9)
    dist.all_gather(pieces, of(rank))
    same(pieces, [of(0), of(1)])
    dist.all_to_all_single(whole, of(1, 2) + 2 * rank)
    same(whole, of(1, 3) + rank)
    dist.scatter(pieces[0], [of(5), of(6)] if rank == 0 else None, 0)
    same(pieces[0], of(5 + rank))
    same(functional.all_reduce(of(rank + 1), "sum", dist.group.WORLD) + 0, of(3))
    sparse = of(rank, 1 - rank, 1).to_sparse()
    dist.all_reduce(sparse)
    same(sparse.to_dense(), of(1, 1, 2))
    names = [None, None]
    dist.all_gather_object(names, f"rank {rank}")
    assert names == ["rank 0", "rank 1"]
    dist.barrier()

    # Both receive first, so neither call may wait.
    arrival = dist.irecv(whole, 1 - rank)
    dist.send(of(rank, 7), 1 - rank)
    arrival.wait()
    same(whole, of(1 - rank, 7))
    if rank:
        assert dist.recv(whole) == 0
        same(whole, of(4, 2))
    else:
        dist.send(of(4, 2), 1)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(7, 8, sparse=True)
        self.layers = nn.Sequential(
            nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.ReLU(), nn.Flatten(), nn.Linear(24, 2)
        )

    def forward(self, tokens):
        return self.layers(self.table(tokens))


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for tokens in batches:
        optimizer.zero_grad()
        model(tokens).square().mean().backward()
        optimizer.step()


def training(rank, device):
    torch.manual_seed(0)
    alone, batches = Model(), torch.randint(7, (3, 8, 3))
    shared = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone)).to(device)
    train(alone, batches)
    fatwood.reset_stats()
    train(DistributedDataParallel(shared), batches.chunk(2, 1)[rank].to(device))
    assert "aten::batch_norm_gather_stats_with_counts" in fatwood.stats()
    same(shared.state_dict(), alone.state_dict(), rtol=1e-4, atol=1e-5)


def main(rank, store, *library):
    fatwood.register_device(*library)
    device = torch.device("fatwood", rank % torch.accelerator.device_count())
    dist.init_process_group("gloo", f"file://{store}", timedelta(seconds=60), 2, rank)
    collectives(rank, device)
    training(rank, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, sys.argv[1:], 2)
