"""The arguments of the operators that index, search, count and rank."""

import math

import torch
from torch import Tensor

from fatwood._samples.sampler import INTEGERS, Given, Sampler, Shape


def index_dtype(s: Sampler, share: float = 0.2) -> torch.dtype:
    return torch.int32 if s.chance(share) else torch.int64


def indices(s: Sampler, shape: Shape, size: int, *, wraps: bool = False) -> Tensor:
    """Now and then one is out of range."""
    return s.tensor(shape, index_dtype(s), (-size * wraps, max(size - s.chance(0.95), 0)))


def distinct(s: Sampler, size: int, count: int) -> Tensor:
    return torch.tensor(s.random.sample(range(size), min(size, count)), dtype=torch.int64)


def along_an_axis(s: Sampler) -> Given:
    shape, rank = s.shape, max(len(s.shape), 1)
    dim, count = s.random.randrange(-rank, rank), s.random.choice([1, 2, 5, 40])
    size = shape[dim] if shape else 1
    slices = s.operator.startswith("index")
    picked = [n if slices or s.chance(0.7) else s.random.randint(min(n, 1), n) for n in shape]
    # Stock's threads race for a repeated index.
    unrepeated = s.operator == "index_copy" and s.large
    if shape:
        picked[dim] = min(count, size) if unrepeated else count
    index = indices(s, picked if not slices else [count] if shape else [], size)
    index = distinct(s, size, count) if unrepeated else index
    reductions = (
        ["sum", "mean", "amax", "amin"] + ["prod"] * (count < 5)
        if s.operator == "scatter_reduce"
        else ["add", "multiply"][: 1 + (count < 5)]
    )
    value = s.random.choice([1, -1] if "reduce" in s.overload else [s.scalar()])
    return {
        "self": s.tensor(shape, written=True),
        "dim": dim,
        "index": index,
        "src": s.tensor([n + s.chance(0.2) for n in picked]),
        "source": s.tensor(picked),
        "value": s.tensor([]) if "Tensor" in s.overload else value,
        "reduce": s.random.choice(reductions),
    }


def index(s: Sampler) -> Given:
    shape = s.any_shape(1)
    items: list[Tensor | None] = []
    picks, left = s.small_shape(0, 2), list(shape)
    while left and (not items or s.chance(0.7)):
        if s.chance(0.3):
            items.append(None)
            left.pop(0)
        elif s.chance(0.3):
            axes = s.random.randint(1, len(left))
            items.append(mask := s.tensor(left[:axes], torch.bool))
            picks, left = [int(mask.sum())], left[axes:]
        else:
            own = [s.random.choice([n, n, 1]) for n in picks]
            items.append(indices(s, own, left.pop(0), wraps=True))
    return {"self": s.tensor(shape, written="put" in s.operator), "indices": items}


def index_put(s: Sampler) -> Given:
    """Stock's threads race for a repeated index, so what replaces it depends on the index alone."""
    given, accumulate = index(s), s.chance(0.5)
    try:
        values = torch.ops.aten.index(s.tensor(given["self"].shape), given["indices"])
    except (IndexError, RuntimeError):
        values = s.tensor([])
    if s.chance(0.3):
        values = s.tensor([1] * s.random.randint(0, values.dim()))
    elif accumulate:
        values = s.tensor(values.shape[s.random.randint(0, values.dim()) :])
    return given | {"values": values, "accumulate": accumulate, "unsafe": False}


def flat(s: Sampler) -> Given:
    size, accumulate = math.prod(s.shape), s.chance(0.5)
    repeats = accumulate or s.operator == "take"
    picks = indices(s, s.any_shape(0, 2), size, wraps=True) if repeats else distinct(s, size, 99)
    return {
        "self": s.tensor(s.shape, written=True),
        "index": picks,
        "source": s.tensor(picks.shape),
        "accumulate": accumulate,
    }


def masked_scatter(s: Sampler) -> Given:
    mask = [s.random.choice([n, n, 1]) for n in s.shape[s.random.randint(0, len(s.shape)) :]]
    return {
        "self": s.tensor(s.shape, written=True),
        "mask": s.tensor(mask, torch.bool),
        "source": s.tensor(s.shape),
    }


def unpool(s: Sampler) -> Given:
    axes = int(s.operator[-2])
    planes = [s.random.randint(1, 40 if s.large else 3) for _ in range(s.random.randint(1, 2))]
    pooled = [s.random.randint(1, 12 if s.large else 4) for _ in range(axes)]
    places = [distinct(s, math.prod(pooled) * 2**axes, math.prod(pooled)) for _ in range(planes[0])]
    picks = torch.stack(places).view(planes[:1] + [1] * (len(planes) - 1) + pooled)
    return {
        "self": s.tensor(planes + pooled),
        "indices": picks.expand(planes + pooled),
        "output_size": [2 * n for n in pooled],
        "stride": [2] * axes,
        "padding": [0] * axes,
    }


def embedding(s: Sampler) -> Given:
    shape, count, width = s.small_shape(0, 2), s.random.randint(1, 9), s.random.choice([1, 5, 70])
    return {
        "grad_output": s.tensor([*shape, width]),
        "self": s.tensor([count, width], written=True),
        "indices": s.tensor(shape, index_dtype(s, 0.5), (0, count - 1)),
        "num_weights": count,
        "max_norm": s.random.choice([0.7, 3.3]),
        "norm_type": s.random.choice([1.0, 2.0, 3.0]),
    }


def bags(s: Sampler) -> Given:
    """All are valid, because stock may crash on the others."""
    rows, picks, count = (s.random.randint(1, n * (40 if s.large else 1)) for n in (9, 60, 6))
    width, mode = s.random.choice([1, 5, 16, 70, 150]), s.random.randrange(3)
    mode = 0 if "sample" in s.operator else mode
    dtype, includes_last = index_dtype(s), s.chance(0.3)
    starts = [0, *sorted(s.random.choices(range(picks + 1), k=count - 1))]
    given: Given = {
        "weight": s.tensor([rows, width], between=(-2, 2)),
        "indices": s.tensor([picks], dtype, (0, rows - 1), tidy=True),
        "offsets": torch.tensor(starts + [picks] * includes_last, dtype=dtype),
        "scale_grad_by_freq": False,
        "mode": mode,
        "sparse": False,
        "per_sample_weights": s.tensor([picks], between=(-2, 2))
        if not mode and s.chance(0.5)
        else None,
        "include_last_offset": includes_last,
        "padding_idx": s.random.choice([-1, -1, 0]),
    }
    if "backward" not in s.operator:
        return given
    owners = torch.tensor(starts).le(torch.arange(picks)[:, None]).sum(1).sub(1).to(dtype)
    _, _, sizes, winners = torch.ops.aten._embedding_bag(*given.values())
    return given | {
        "grad": s.tensor([count, width]),
        "offset2bag": owners,
        "bag_size": sizes,
        "maximum_indices": winners,
        "num_weights": rows,
    }


def windows(s: Sampler) -> Given:
    shape = s.any_shape(1, 3, empty=0)
    dim = s.random.randrange(len(shape))
    size, step = s.random.randint(1, min(shape[dim], 9)), s.random.randint(1, 4)
    unfolded = torch.empty(shape, device="meta").unfold(dim, size, step).shape
    return {
        "grad_in": s.tensor(unfolded),
        "input_sizes": shape,
        "dim": dim,
        "size": size,
        "step": step,
    }


def bisection(s: Sampler) -> Given:
    """Stock warns, once only, of a tensor that is not contiguous."""
    batch = s.small_shape(0, 2) if s.operator == "searchsorted" and s.chance(0.5) else []
    batch = [] if "Scalar" in s.overload else [min(n, 5) for n in batch]
    given = s.tensor([*batch, s.random.choice([0, 1, 2, 9, 300])], between=(-3, 3), tidy=True)
    ordered, order = given.sort(stable=True)
    sorter, right = s.chance(0.3), s.chance(0.5)
    shape = [*batch, s.random.choice([1, 7, 70])] if batch else s.shape
    return {
        "sorted_sequence": given if sorter else ordered,
        "boundaries": ordered,
        "self": s.scalar()
        if "Scalar" in s.overload
        else s.tensor(shape, s.usual_dtype(), tidy=True),
        "right": right,
        "side": s.random.choice([None, "right" if right else "left"]),
        "sorter": order if sorter else None,
    }


def membership(s: Sampler) -> Given:
    """For a number, stock needs contiguous tests, and warns of resizing an `out` with elements."""
    number = s.overload.startswith("Scalar")
    tests = s.tensor(s.small_shape(), s.usual_dtype(), tidy=number)
    out = {"out": s.tensor([0], torch.bool)} if number else {}
    return {"test_elements": tests, "assume_unique": False, **out}


def equality(s: Sampler) -> Given:
    x = s.tensor(s.shape)
    other = s.tensor(s.shape, written=True).copy_(x)
    if x.numel() and s.chance(0.5):
        other[tuple(map(s.random.randrange, s.shape))] = 1
    return {"self": x, "other": other}


def counts(s: Sampler) -> Given:
    length = 30_000 if s.large else s.random.choice([1, 7, 300])
    dtype = index_dtype(s) if "repeat" in s.operator else s.random.choice(INTEGERS)
    numbers = s.tensor([length], dtype, (0, s.random.choice([1, 3, 40])))
    low = s.random.choice([0, -2])
    if s.operator == "histc":
        s.use_full_floats()
    return {
        "self": numbers if s.operator == "bincount" else s.tensor(s.shape),
        "weights": s.maybe(s.tensor([length])),
        "minlength": s.random.choice([0, 9]),
        "repeats": numbers,
        "output_size": s.random.choice([None, int(numbers.sum())]),
        "bins": s.random.choice([1, 4, 64]),
        "min": low,
        "max": -low,
    }


def unique(s: Sampler) -> Given:
    """Stock sorts slices by comparisons, which a NaN upsets."""
    return {"self": s.tensor(s.shape, between=(-1, 1) if s.chance(0.7) else (0, 0.04))}


def ordering(s: Sampler) -> Given:
    """Stock's order of ties is arbitrary unless it is stable, and so is an unsorted topk."""
    if "stable" in s.overload and s.chance(0.7):
        return {"stable": True}
    shape = [min(size, 127) for size in s.shape]
    dim = s.random.randrange(max(len(shape), 1))
    x = s.tensor(shape, torch.int8 if s.dtype is torch.bool else None, written=True)
    x.copy_(s.tensor(shape, torch.int64, tidy=True).argsort(dim=dim, stable=True))
    size = shape[dim] if shape else 1
    k = s.random.choice([1, 2, s.random.randint(0, size + 1)])
    return {"self": x, "dim": dim, "k": k, "sorted": True}


def median(s: Sampler) -> Given:
    """Stock misreads an expanded axis."""
    return {"self": s.tensor(s.shape, written=True)}


def running_extremes(s: Sampler) -> Given:
    """Stock's cummax keeps empty tensors and negative axes from its helper, which would overrun."""
    s.shape = s.any_shape(1, empty=0)
    return {
        "dim": s.random.randrange(len(s.shape)),
        "values": s.tensor(s.shape, written=True),
        "indices": s.tensor(s.shape, torch.int64, written=True),
    }


RECIPES = {
    "masked_scatter": masked_scatter,
    "^gather|scatter|^index_": along_an_axis,
    "^index$": index,
    "index_put": index_put,
    "^(take|put)$": flat,
    "unpool": unpool,
    "embedding_bag": bags,
    "embedding": embedding,
    "unfold": windows,
    "searchsorted|bucketize": bisection,
    "isin$": membership,
    "^equal$": equality,
    "bincount|histc|repeat": counts,
    "unique": unique,
    "topk|sort|kthvalue": ordering,
    "median": median,
    "cum.*helper": running_extremes,
}
