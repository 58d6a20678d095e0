"""The arguments of the operators in torch.ops.fatwood."""

import torch

from fatwood._samples.sampler import FLOATS, Given, Sampler


def _rows(s: Sampler, most_axes: int = 4) -> list[int]:
    """Return a shape, and make the dtype one of floats."""
    s.dtype = s.dtype if s.dtype in FLOATS else s.random.choice(FLOATS)
    s.has_specials = False
    return s.any_shape(2, most_axes, empty=0)


def gated(s: Sampler) -> Given:
    shape = _rows(s)
    dim = s.random.randrange(-len(shape), len(shape))
    whole = list(shape)
    whole[dim] *= 2
    return {
        "input": s.tensor(whole),
        "grad_out": s.tensor(shape),
        "dim": dim,
        "approximate": s.random.choice(["none", "tanh"]),
    }


def rotary(s: Sampler) -> Given:
    shape = _rows(s)
    shape[-1] *= 2
    tables = {name: s.tensor(shape[-2:], between=(-1, 1)) for name in ("cos", "sin")}
    return tables | {"input": s.tensor(shape), "interleaved": s.chance(0.5)}


def rms_norm(s: Sampler) -> Given:
    shape = _rows(s)
    weight = s.maybe(s.tensor(shape[-1:]))
    return {name: s.tensor(shape) for name in ("input", "residual", "grad_out")} | {
        "weight": weight,
        "eps": 1e-5,
        "rstd": s.tensor([*shape[:-1], 1], torch.promote_types(s.dtype, torch.float32), (0.5, 1)),
        "output_mask": [True, weight is not None],
    }


def routing(s: Sampler) -> Given:
    (tokens, width), chosen = _rows(s, 2), s.random.randint(1, 3)
    order = s.random.sample(range(tokens * chosen), tokens * chosen)
    return {
        "tokens": s.tensor([tokens, width]),
        "experts": s.tensor([tokens, chosen], torch.int64, (0, 7)),
        "permuted": s.tensor([tokens * chosen, width]),
        "positions": torch.tensor(order).view(tokens, chosen),
        "probs": s.maybe(s.tensor([tokens, chosen], between=(0, 1))),
    }


RECIPES = {
    "^fatwood::(swi|ge)glu": gated,
    "^fatwood::rotary": rotary,
    "^fatwood::.*rms_norm": rms_norm,
    "^fatwood::moe": routing,
}
