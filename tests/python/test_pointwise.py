"""Pointwise operators against stock: dtypes, strides, forms, errors and special values."""

import itertools
import math

import fatwood
import pytest
import torch
from helpers import (
    DTYPES,
    FIRST,
    FLOATS,
    FORCED_TIER,
    assert_fatwood_ran,
    aten,
    compare,
    tiers_used,
    views,
)
from hypothesis import given
from hypothesis import strategies as st

UNDER_TEST = FIRST

# The overload of each form, the number of tensors, and the name of the scalar.
OPERATORS = [
    (aten.lerp.Scalar, aten.lerp_.Scalar, aten.lerp.Scalar_out, 2, "weight"),
    (aten.lerp.Tensor, aten.lerp_.Tensor, aten.lerp.Tensor_out, 3, None),
    (aten.addcdiv.default, aten.addcdiv_.default, aten.addcdiv.out, 3, "value"),
    (aten.addcmul.default, aten.addcmul_.default, aten.addcmul.out, 3, "value"),
    (aten.sigmoid.default, aten.sigmoid_.default, aten.sigmoid.out, 1, None),
    (aten.sigmoid_backward.default, None, aten.sigmoid_backward.grad_input, 2, None),
]
SCALARS = [0.25, 0.75, -1, 2, True, 2.5, 300, -300, 1e30, 1e300, 0.5 + 0j, 0.5j, 2**63 + 5]


@st.composite
def operands(draw, shape, dtype):
    if not draw(st.integers(0, 2)):
        shape = [
            size if draw(st.booleans()) else 1 for size in shape[draw(st.integers(0, len(shape))) :]
        ]
    return draw(views(draw(st.sampled_from([dtype] * 30 + DTYPES)), shape))


def has_no_kernel(overload, tensors):
    """Complex sigmoid, and halves that meet a complex number of rank 0."""
    kinds = {tensor.dtype for tensor in tensors}
    return any(kind.is_complex for kind in kinds) and (
        overload.__name__.startswith("sigmoid.")
        or overload is aten.sigmoid_.default
        or bool(kinds & set(FLOATS[:2]))
    )


@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: str(operator[0]))
@given(data=st.data())
def test_every_form_behaves_as_stock(operator, data):
    *forms, count, scalar = operator
    overload = data.draw(st.sampled_from([form for form in forms if form]))
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3] * 5 + [0]), max_size=5))
    dtype = data.draw(st.sampled_from(FLOATS * 2 + DTYPES))
    inputs = [data.draw(operands(shape, dtype)) for _ in range(count)]
    options = {scalar: data.draw(st.sampled_from(SCALARS[:4] * 5 + SCALARS))} if scalar else {}
    out = data.draw(operands(shape, dtype))

    def call():
        tensors = [view.make() for view in inputs]
        target = {overload._schema.arguments[-1].name: out.make()} if overload is forms[2] else {}
        result = overload(*tensors, **options, **target)
        return result, tensors, result._version

    coarse = {view.dtype for view in (*inputs, out)} & set(FLOATS[:2])
    outcome = compare(call, rtol=1e-2 if coarse else 1e-6, atol=1e-2 if coarse else 1e-6)
    if (
        not outcome.error
        and not has_no_kernel(overload, inputs)
        and options.get(scalar) != SCALARS[-1]
    ):
        assert_fatwood_ran()


def test_promotion_of_every_pair_at_either_rank():
    for a, b, first, second in itertools.product(DTYPES, DTYPES, ((), (2,)), ((), (2,))):
        x, y = torch.ones(first, dtype=a), torch.ones(second, dtype=b)
        outcome = compare(
            lambda x=x, y=y: (
                torch.view_as_real(z) if (z := torch.addcmul(x, y, y)).is_complex() else z
            )
        )
        if not outcome.error and not has_no_kernel(aten.addcmul.default, (x, y)):
            assert_fatwood_ran()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: str(operator[0]))
def test_special_values_are_stocks(operator, dtype):
    overload, _, _, count, scalar = operator
    specials = torch.tensor([0.0, -0.0, 1.0, -0.5, math.inf, -math.inf, math.nan], dtype=dtype)
    grid = [axis.flatten() for axis in torch.meshgrid([specials] * count, indexing="ij")]
    for value, first in itertools.product(
        (0, 0.25, 1, -math.inf), specials[: len(specials) if count == 3 else 1]
    ):
        # A slice at a time keeps the calls small enough to be fatwood's on any tier.
        tensors = [first.expand(49), *(axis[:49] for axis in grid[1:])] if count == 3 else grid

        def call(tensors=tensors, value=value):
            result = overload(*tensors, **({scalar: value} if scalar else {}))
            return result, result.signbit() & ~result.isnan()

        compare(call)
        assert_fatwood_ran()


def test_float32_arithmetic_has_stocks_bits(on_fatwood):
    """So an optimizer takes the same steps. Stock fuses as fatwood does only in vector code."""
    a, b, c = torch.randn(3, 256)
    exact = a.double() + (0.3 * b).double() * c.double()
    assert torch.equal(torch.addcmul(a, b, c, value=0.3), exact.float())
    assert torch.equal(torch.addcdiv(a, b, c, value=0.3), a + 0.3 * b / c)
    assert torch.equal(aten.sigmoid_backward(a, b), a * (1 - b) * b)


@pytest.mark.parametrize("dtype", FLOATS)
def test_results_depend_on_neither_position_nor_threads(dtype, enabled):
    x = torch.randn(300, 517, dtype=dtype)
    threads = torch.get_num_threads()
    whole = x.sigmoid()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert torch.equal(x.sigmoid(), whole)
            assert torch.equal(x[1:, 3::2].sigmoid(), whole[1:, 3::2])
            assert torch.equal(torch.sigmoid(x.t(), out=x.new_empty(517, 300)), whole.t())
    finally:
        torch.set_num_threads(threads)
    assert_fatwood_ran()


def test_integers_take_the_default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        assert compare(lambda: torch.arange(5).sigmoid()).value.dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert_fatwood_ran()


def test_interleaved_views_do_not_count_as_overlap(on_fatwood):
    x = torch.arange(12.0).view(3, 4)
    x[:, ::2].lerp_(x[:, 1::2], 0.5)
    assert x[1].tolist() == [4.5, 5, 6.5, 7]


@pytest.mark.parametrize("shape", [(2, 40), (300, 100), (2, 100000)])
def test_overlap_that_stock_misses_reads_the_old_values(shape, on_fatwood):
    x = torch.randn(shape)
    wanted = x[:, :-1].clone()
    x[:, 1:].lerp_(x[:, :-1], 1.0)
    assert torch.equal(x[:, 1:], wanted)


def test_an_out_that_is_also_an_input_is_not_resized():
    def call():
        x = torch.ones(3)
        return torch.addcmul(x, torch.ones(2, 3), x, out=x)

    assert isinstance(compare(call).error, RuntimeError)


def test_a_shrunken_storage_is_refused(enabled):
    x = torch.ones(1000)
    x.untyped_storage().resize_(8)
    with pytest.raises(RuntimeError, match="storage"):
        x.sigmoid()


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones([1] * 17),
        lambda: torch.ones(3, dtype=torch.complex64),
        lambda: torch.ones(3, dtype=torch.uint16),
        lambda: torch.frombuffer(bytearray(17), dtype=torch.int32, offset=1),
    ],
    ids=["rank 17", "complex", "uint16", "misaligned"],
)
def test_what_fatwood_lacks_goes_to_pytorch_and_is_counted(make):
    assert not compare(lambda: make().sigmoid()).error
    assert fatwood.stats() == {"aten::sigmoid": {"torch": 1}}


def test_a_case_where_pytorch_is_faster_goes_to_it_unless_a_tier_is_forced():
    x = torch.randn(1000, dtype=torch.float64)
    with fatwood.enable(only="erf"):
        fatwood.reset_stats()
        torch.erf(x)
    assert tiers_used() == {FORCED_TIER or "torch"}
