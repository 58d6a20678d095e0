"""Seeded random programs, with views, mutation, broadcasting, mixed dtypes and changing shapes."""

import random

import torch
import torch.nn.functional as F
from compiling import assert_alike, compile_afresh, nodes

GRAPHS, ALL_GRAPHS = 40, 600

# Each takes two tensors and a small number, and need not suit them.
VIEWS = [
    lambda x, y, n: x.transpose(0, -1),
    lambda x, y, n: x.movedim(n % x.ndim, -1),
    lambda x, y, n: x[..., 1:],
    lambda x, y, n: x[::2],
    lambda x, y, n: x.select(n % x.ndim, 1),
    lambda x, y, n: x.unsqueeze(n % x.ndim),
    lambda x, y, n: x.flatten(n % x.ndim),
    lambda x, y, n: x.reshape(y.shape),
    lambda x, y, n: x.expand_as(y),
    lambda x, y, n: x.chunk(2, n % x.ndim)[1],
    lambda x, y, n: x.unflatten(-1, (2, -1)),
]
FORMULAS = [
    lambda x, y, n: x + y,
    lambda x, y, n: x * y,
    lambda x, y, n: torch.sub(x, y, alpha=n),
    lambda x, y, n: x / (y.abs() + 1),
    lambda x, y, n: x * 0.75 + n,
    lambda x, y, n: x.relu(),
    lambda x, y, n: x.tanh(),
    lambda x, y, n: F.silu(x) * y,
    lambda x, y, n: torch.where(y > 0.3, x, 0.5),
    lambda x, y, n: x.masked_fill(y < -0.3, 2),
    lambda x, y, n: torch.addcmul(x, x, y, value=0.5),
    lambda x, y, n: x * y.abs().sum() / y.numel(),
    lambda x, y, n: x.double(),
    lambda x, y, n: x.float(),
    lambda x, y, n: x.contiguous(),
    lambda x, y, n: x.clone(),
    lambda x, y, n: x + torch.ones_like(y),
]
OTHERS = [
    lambda x, y, n: x @ y,
    lambda x, y, n: x @ y.mT,
    lambda x, y, n: F.linear(x, y, y[:, 0]),
    lambda x, y, n: x.sum(n % x.ndim, keepdim=True) if n < 2 else x.sum(n % x.ndim),
    lambda x, y, n: x.mean(-1, keepdim=True),
    lambda x, y, n: x.softmax(n % x.ndim),
    lambda x, y, n: F.layer_norm(x, x.shape[-1:], eps=0.1),
    lambda x, y, n: torch.cat([x, y], n % x.ndim),
    lambda x, y, n: torch.stack([x, y], n % x.ndim),
    lambda x, y, n: F.pad(x, (n, 1), value=0.5),
    lambda x, y, n: x.cumsum(-1),
    lambda x, y, n: x.flip(0),
    lambda x, y, n: F.conv1d(x, y[..., :2], padding=1),
    lambda x, y, n: F.avg_pool1d(x, 2),
    lambda x, y, n: x[torch.arange(2)],
    lambda x, y, n: torch.special.i0e(x),
]
MUTATIONS = [
    lambda x, y, n: x.add_(y.clone()),
    lambda x, y, n: x.mul_(0.5),
    lambda x, y, n: x.copy_(y.clone()),
    lambda x, y, n: x[1:].fill_(n),
    lambda x, y, n: x.relu_(),
]


def make_inputs(seed, rows, columns, needs_grad):
    generator = torch.Generator().manual_seed(seed)
    shapes = [(rows, 8, columns), (8, 8, columns), (8, columns), (columns, 8), (rows, 1, 1), ()]
    inputs = [torch.randn(shape, generator=generator) for shape in shapes]
    inputs[2] = inputs[2].t().contiguous().t()
    inputs.append(torch.randint(-2, 3, (columns,), generator=generator))
    inputs.append(torch.randn(rows, 8, columns, generator=generator).bfloat16())
    for tensor in inputs[1:4]:
        tensor.requires_grad_(needs_grad)
    return inputs


def run(steps, outputs, inputs):
    values = list(inputs)
    for operation, first, second, number in steps:
        values.append(operation(values[first], values[second], number))
    return [values[place] for place in outputs]


def gradients(results, inputs):
    # An input that was written to is the graph's intermediate, which no back end can show autograd.
    wanted = [x for x in inputs if x.requires_grad and x.is_leaf]
    losses = [(result + 1).sin().sum() for result in results if result.requires_grad]
    return torch.autograd.grad(sum(losses), wanted, materialize_grads=True) if losses else ()


def is_valid(steps, seed, sizes, needs_grad):
    inputs = make_inputs(seed, *sizes, needs_grad)
    try:
        values = run(steps, range(len(inputs) + len(steps)), inputs)
        gradients(values, inputs)
    except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
        return False
    result = values[-1]
    if steps[-1][0] in MUTATIONS and any(0 in x.stride() for x in (result, *values)):
        return False
    # Halves only mix with floats, since a sum of them may round either way.
    is_half = result.dtype == torch.bfloat16 and steps[-1][0] not in VIEWS
    if is_half or not 0 < result.numel() < 50000:
        return False
    # What cancels exactly, such as the mean of a layer norm, leaves only rounding errors.
    return result.abs().max() < 100 and not 0 < result.abs().max() < 1e-4


def make_program(seed, all_sizes, needs_grad):
    choose, steps = random.Random(seed), []
    count = len(make_inputs(seed, 2, 2, False))
    while len(steps) < 14:
        kind = choose.choices([VIEWS, FORMULAS, OTHERS, MUTATIONS], [3, 4, 4, 1])[0]
        total = count + len(steps)
        first = choose.choice([total - 1, total - 1, choose.randrange(total)])
        step = (choose.choice(kind), first, choose.randrange(total), choose.randrange(4))
        if all(is_valid([*steps, step], seed, sizes, needs_grad) for sizes in all_sizes):
            steps.append(step)
    total = count + len(steps)
    return steps, [total - 1, *choose.sample(range(count, total), 3)]


def pytest_generate_tests(metafunc):
    many = metafunc.config.getoption("--all-samples")
    metafunc.parametrize("seed", range(ALL_GRAPHS if many else GRAPHS))


def test_agrees_with_eager_mode(seed):
    needs_grad, dynamic = seed % 2 == 1, seed % 4 >= 2
    # In the first, two sizes are equal by chance.
    all_sizes = [(6, 6), (5, 12), (8, 34)] if dynamic else [(5, 12)]
    steps, outputs = make_program(seed, all_sizes, needs_grad)
    compiled = compile_afresh(lambda *inputs: run(steps, outputs, inputs), dynamic=dynamic)
    for sizes in all_sizes:
        ours, theirs = (make_inputs(seed, *sizes, needs_grad) for _ in range(2))
        got, expected = compiled(*ours), run(steps, outputs, theirs)
        assert_alike((got, ours), (expected, theirs), 1e-4)
        assert_alike(gradients(got, ours), gradients(expected, theirs), 1e-3, strides=False)
    assert nodes()
