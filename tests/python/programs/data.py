"""Tensors that pass between processes and libraries, and some that are alive at exit."""

import atexit
import io
import threading

import fatwood
import numpy as np
import torch

SIZE = 100_000


class Ramps(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        x = torch.full([SIZE], float(index)).lerp(torch.zeros(()), 0.5)
        return x, "aten::lerp.Scalar" in fatwood.stats()


def double(x):
    x.mul_(2)


def main():
    kept = torch.ones(SIZE).exp()
    for method in ("fork", "spawn"):
        loader = torch.utils.data.DataLoader(
            Ramps(), 2, num_workers=2, multiprocessing_context=method
        )
        values, ran = map(torch.cat, zip(*loader, strict=True))
        assert values[:, -1].tolist() == [0, 0.5, 1, 1.5, 2, 2.5]
        assert ran.all()

    shared = torch.ones(SIZE).share_memory_()
    child = torch.multiprocessing.get_context("spawn").Process(target=double, args=[shared])
    child.start()
    child.join()
    assert shared.add_(1).unique().tolist() == [3]

    file = io.BytesIO()
    torch.save([kept, kept[5::2]], file)
    file.seek(0)
    whole, part = torch.load(file)
    assert torch.equal(whole.neg_()[5::2], part)
    assert torch.equal(whole, -kept)

    for out, back in ((torch.Tensor.numpy, torch.from_numpy), (np.from_dlpack, torch.from_dlpack)):
        array = out(torch.arange(SIZE * 2.0)[::2])
        # These would take its memory, had the array not kept it.
        torch.zeros(SIZE * 2), fatwood.empty_cache()
        back(array)[1:].add_(1)
        assert array[:3].tolist() == [0, 3, 5]
        own = np.arange(SIZE, dtype=np.float32)
        back(own).mul_(2)
        assert own[-1] == 2 * (SIZE - 1)

    atexit.register(lambda: print(kept.log().sum().round().item()))
    threading.Thread(
        target=lambda x: threading.Event().wait(), args=[kept + 1], daemon=True
    ).start()
    return kept, array


if __name__ == "__main__":
    alive = main()
