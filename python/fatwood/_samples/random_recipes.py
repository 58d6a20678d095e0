"""The arguments of the operators that draw random numbers."""

from fatwood._samples.sampler import FLOATS, Given, Sampler


def distribution(s: Sampler) -> Given:
    low = s.random.choice([0, 0, 1, -3])
    tensor = s.tensor(s.shape, s.random.choice(FLOATS), (0, 1))
    return {
        "generator": None,
        "from": low,
        "to": low + s.random.choice([1, 2, 7, 100]),
        "std": s.random.choice([1.0, 0.02, 3.0, -1.0]),
        "p": tensor if s.overload == "Tensor" else s.random.choice([0.0, 0.1, 0.5, 1.0, 1.5]),
    }


RECIPES = {"^(uniform|normal|exponential|random|bernoulli)$": distribution}
