"""The arguments of the fused recurrent cells."""

from fatwood._samples.sampler import Given, Sampler


def fused_cell(s: Sampler) -> Given:
    rows, units = s.any_shape(2, 2)
    gates, saved = (4, 4) if "lstm" in s.operator else (3, 5)
    biased = s.chance(0.7)
    return {
        **{name: s.tensor([rows, units]) for name in ("hx", "cx", "cy", "grad_hy")},
        **{f"{side}_gates": s.tensor([rows, gates * units]) for side in ("input", "hidden")},
        **{
            f"{side}_bias": s.tensor([gates * units]) if biased else None
            for side in ("input", "hidden")
        },
        "grad_cy": s.maybe(s.tensor([rows, units])),
        "workspace": s.tensor([rows, saved * units], between=(0, 1)),
    }


RECIPES = {"_thnn_fused": fused_cell}
