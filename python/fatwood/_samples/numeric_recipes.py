"""The arguments of factories, distances, sequence losses and other numeric operators."""

import math

import torch

from fatwood._samples.sampler import FLOATS, INTEGERS, Given, Sampler


def sequence(s: Sampler) -> Given:
    start, count = s.scalar(), 30_000 if s.large else s.random.choice([0, 1, 2, 7, 70])
    whole = not s.dtype.is_floating_point
    step = s.random.choice([1, 2, -1] + [0.25, -1.5] * (not whole)) / (1024 if s.large else 1)
    spaced = "space" in s.operator
    return {
        "start": abs(int(start)) if whole else start,
        "end": abs(s.scalar()) if spaced else start + step * count,
        "step": int(step) if whole else step,
        "steps": count,
        "base": s.random.choice([2.0, 3.5]),
        "n": min(count, 200),
        "m": s.random.choice([0, 1, 9, 200]),
        "out": s.tensor([0], tidy=True),
    }


def parts(s: Sampler) -> Given:
    s.use_full_floats()
    return {}


def conjugate(s: Sampler) -> Given:
    s.use_full_floats()
    return {"self": torch.complex(s.tensor(s.shape), s.tensor(s.shape))}


def add_relu(s: Sampler) -> Given:
    """Stock turns infinity into the largest number, and fails on the other dtypes."""
    s.has_specials, s.dtype = False, s.random.choice([*INTEGERS[1:], *FLOATS[2:]])
    return {"other": s.scalar() if "Scalar" in s.overload else s.tensor(s.shape)}


def distances(s: Sampler) -> Given:
    s.use_full_floats()
    first, second = (s.random.randint(1, 150 if s.large else 20) for _ in range(2))
    batch, width = s.small_shape(0, 1)[: not s.large], s.random.choice([1, 3, 16, 37])
    x1, x2 = (s.tensor([*batch, n, width], between=(-2, 2), tidy=True) for n in (first, second))
    p = s.random.choice([0.0, 1.0, 1.0, 2.0, 2.0, 1.5, 3.0, math.inf])
    found = torch.ops.aten._cdist_forward(x1, x2, p, 2)
    return {
        "self": s.tensor([first, width], between=(-2, 2), tidy=True),
        "x1": x1,
        "x2": x2,
        "p": p,
        "compute_mode": 2,
        "cdist": found,
        "grad_output": s.tensor(found.shape, tidy=True),
    }


def ctc(s: Sampler) -> Given:
    """Stock leaves the forward's second result unset beyond each sample's lengths."""
    s.use_full_floats()
    frames, batch, classes = (s.random.randint(2, n * (3 if s.large else 1)) for n in (30, 4, 9))
    longest, blank = s.random.randint(1, frames // 2), s.random.choice([0, classes - 1])
    ragged = "backward" in s.operator
    lengths = [s.random.randint(0 if ragged else longest, longest) for _ in range(batch)]
    labels = s.tensor([batch, longest], torch.int64, (blank == 0, classes - 1 - (blank > 0)))
    joined = torch.cat([row[:n] for row, n in zip(labels, lengths, strict=True)])
    given: Given = {
        "log_probs": s.tensor([frames, batch, classes], between=(-3, 3)).log_softmax(2),
        "targets": s.random.choice([labels, joined, joined.int()]),
        "input_lengths": [s.random.randint(1 if ragged else frames, frames) for _ in lengths],
        "target_lengths": lengths,
        "blank": blank,
        "zero_infinity": ragged or s.chance(0.5),
    }
    losses, alphas = torch.ops.aten._ctc_loss(*given.values())
    for unset, time, length in zip(alphas, given["input_lengths"], lengths, strict=True):
        unset[time:] = unset[:, 2 * length + 1 :] = 0
    return given | {"grad": s.tensor([batch]), "neg_log_likelihood": losses, "log_alpha": alphas}


def margins(s: Sampler) -> Given:
    s.use_full_floats()
    shape = [min(n, 70) for n in s.any_shape(1, 2, empty=0)]
    return {
        "self": s.tensor(shape, between=(-2, 2)),
        "target": s.tensor(shape, torch.int64, (-1, shape[-1] - 1)),
        "reduction": s.random.randrange(3),
    }


def outer_product(s: Sampler) -> Given:
    rows, columns = s.any_shape(2, 2)
    vectors = {"vec1": s.tensor([rows]), "vec2": s.tensor([columns])}
    return vectors | {"self": s.tensor([rows, columns][s.chance(0.2) :], written=True)}


def cross_product(s: Sampler) -> Given:
    shape = s.any_shape(1)
    dim = s.random.randrange(-len(shape), len(shape))
    shape[dim] = 3
    return {"self": s.tensor(shape), "other": s.tensor(shape), "dim": dim}


def trace(s: Sampler) -> Given:
    return {"self": s.tensor(s.any_shape(2, 2))}


def slice_norms(s: Sampler) -> Given:
    """Stock's weight norm ignores strides."""
    shape = s.any_shape(2, empty=0)
    dim = s.random.choice([0, len(shape) - 1])
    kept = [n if axis == dim else 1 for axis, n in enumerate(shape)]
    v, g = s.tensor(shape, between=(0.25, 2), tidy=True), s.tensor(kept, tidy=True)
    wide = torch.promote_types(s.dtype, torch.float32)
    return {
        "self": s.tensor(shape, written=True),
        "p": s.random.choice([1, 2, 2, 3.5]),
        "maxnorm": s.random.choice([0.7, 9.1]),
        "dim": dim,
        "v": v,
        "g": g,
        "saved_v": v,
        "saved_g": g,
        "grad_w": s.tensor(shape, tidy=True),
        "saved_norms": torch.norm_except_dim(v.to(wide), 2, dim),
    }


def old_norm(s: Sampler) -> Given:
    return {"p": s.random.choice([0, 1, 2, 2, 3, 0.5, math.inf]), "dtype": s.dtype}


def fake_quantization(s: Sampler) -> Given:
    shape, s.dtype = s.any_shape(1), torch.float32 if s.large else s.dtype
    axis = s.random.randrange(len(shape))
    count = shape[axis] if "channel" in s.operator else 1
    return {
        "self": s.tensor(shape, between=(-3, 3)),
        "scale": 2 ** s.tensor([count], torch.int64, (-5, 0), tidy=True).float(),
        "zero_point": s.tensor([count], torch.int32, (0, 3), tidy=True),
        "fake_quant_enabled": torch.tensor([int(s.chance(0.8))]),
        "axis": axis,
        "quant_min": s.random.choice([0, -8]),
        "quant_max": s.random.choice([7, 255]),
    }


def loss_scale(s: Sampler) -> Given:
    return {
        "self": torch.tensor([s.random.choice([1.0, 65536.0, 3e38])]),
        "growth_tracker": torch.tensor([s.random.randrange(3)], dtype=torch.int32),
        "found_inf": torch.tensor([float(s.chance(0.3))]),
        "scale_growth_factor": 2.0,
        "scale_backoff_factor": 0.5,
        "growth_interval": s.random.randint(1, 3),
    }


RECIPES = {
    "^a?range$|space$|^eye$": sequence,
    "^(complex|polar)$": parts,
    "conj": conjugate,
    "add_relu": add_relu,
    "dist_": distances,
    "ctc": ctc,
    "margin": margins,
    "^addr$": outer_product,
    "linalg_cross": cross_product,
    "^trace$": trace,
    "^renorm|weight_norm": slice_norms,
    "^norm$": old_norm,
    "fake_quantize": fake_quantization,
    "update_scale": loss_scale,
}
