"""What a back end's table can do beyond the example's kernels. Each needs a process of its own."""

import json

import pytest
from building import build_fuller
from running import python, succeed

pytestmark = pytest.mark.example_only

START = """
    import ctypes
    import torch.nn.functional as F
    from torch.testing import assert_close
    fatwood.register_device(sys.argv[1])
    gate = ctypes.c_int.in_dll(ctypes.CDLL(sys.argv[1]), "gate_is_open")

    def there(name, function, *tensors, tier="example"):
        moved = [x.to("fatwood:1") for x in tensors]
        fatwood.reset_stats()
        result = function(*moved)
        assert list(fatwood.stats()[name]) == [tier], fatwood.stats()
        return result

    def check(name, function, *tensors, **options):
        got = there(name, function, *tensors, **options)
        assert_close(got, function(*(x.clone() for x in tensors)), check_device=False)
"""


@pytest.fixture(scope="module")
def fuller(tmp_path_factory):
    return build_fuller(tmp_path_factory.mktemp("fuller"))


def test_an_operator_that_fatwood_lacks_reaches_its_kernel_in_every_form(fuller):
    text = """
    x = torch.rand(4, 6) + 1
    check("aten::lgamma", lambda a: a.T.lgamma(), x)
    check("aten::lgamma", lambda a: a[:0].lgamma(), x)
    check("aten::lgamma_", lambda a: (a[:, ::2].lgamma_(), a), x)
    check("aten::lgamma.out", lambda a: torch.lgamma(a, out=a.new_empty(0)), x)
    check("aten::lgamma.out", lambda a: (torch.lgamma(a[0], out=a[2]), a), x)
    check("aten::lgamma", torch.lgamma, x.double(), tier="torch")
    q, r = there("aten::linalg_qr", torch.linalg.qr, x)
    assert (q.shape, r.shape, q.stride(), r.unique().tolist()) == ((4, 4), (4, 6), (1, 4), [7])
    pytest.raises(RuntimeError, torch.linalg.qr, x[0].to("fatwood")).match("at least 2 dim")

    @torch.library.custom_op("tests::scale", mutates_args=[], device_types="cpu")
    def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
        return x * factor

    scale.register_fake(lambda x, factor: torch.empty_like(x))
    check("tests::scale", lambda a: scale(a, 2.5), x)
    """
    succeed(START + text, fuller)


def test_a_kernel_adds_outputs_that_depend_on_the_data(fuller):
    text = """
    x = torch.tensor([0.0, 3, 0, 0, 1, 2])
    check("aten::nonzero", lambda a: a.lerp(a, 0.5).nonzero(), x)
    check("aten::nonzero", lambda a: a[2:4].nonzero(), x)
    check("aten::nonzero.out", lambda a: torch.nonzero(a[::2], out=a.new_empty(0).long()), x)
    check("aten::nonzero", torch.nonzero, x[None], tier=fatwood._library.default_tier())
    """
    succeed(START + text, fuller)


def test_convolutions_fused_operators_and_draws_reach_their_kernels(fuller):
    text = """
    x, weight = torch.rand(2, 3, 6, 6, requires_grad=True), torch.rand(4, 3, 3, 3)
    y = there("aten::convolution", F.conv2d, x, weight)
    there("aten::convolution_backward", y.sum().backward)
    assert y.unique().tolist() == x.grad.unique().tolist() == [7]
    assert there("fatwood::swiglu", torch.ops.fatwood.swiglu, x).unique().tolist() == [7]
    check("fatwood::geglu", torch.ops.fatwood.geglu, x, tier=fatwood._library.default_tier())

    def slope(a, w):
        return torch.autograd.grad(F.rms_norm(a, [6], w).sin().sum(), a)

    check("fatwood::rms_norm", slope, x, torch.rand(6))

    host, draws = torch.get_rng_state(), []
    for _ in range(2):
        torch.fatwood.manual_seed_all(5)
        draws.append(there("aten::uniform_", torch.Tensor.uniform_, torch.empty(9)).tolist())
    assert draws[0] == draws[1] and torch.equal(host, torch.get_rng_state())
    """
    succeed(START + text, fuller)


def test_a_kernel_that_nothing_calls_is_warned_of(tmp_path):
    rows = (
        '{"aten::lgama", .enqueue = enqueue}, {"aten::linear", .enqueue = enqueue}, MORE_KERNELS,'
    )
    text = """
        with pytest.warns(UserWarning, match="will never be called") as caught:
            fatwood.register_device(sys.argv[1])
        assert [str(each.message).split()[5] for each in caught] == ["aten::lgama", "aten::linear"]
    """
    succeed(text, build_fuller(tmp_path, [("MORE_KERNELS,", rows)]))


def test_check_backend_tries_fused_and_pointwise_kernels(fuller):
    run = python("-m", "fatwood", "check-backend", fuller, "--samples=20", "--json")
    verdicts = {row["name"]: row["verdict"] for row in json.loads(run.stdout)["checked"]}
    assert (
        verdicts["aten::lgamma"]
        == verdicts["fatwood::rms_norm"]
        == verdicts["aten::nonzero"]
        == "pass"
    )
    assert verdicts["fatwood::swiglu"] == "FAIL"
    assert verdicts["aten::linalg_qr"] == verdicts["tests::scale"] == "not checked"


def test_streams_overlap_while_the_host_goes_on(fuller):
    """Any wait of the host's for the first stream would last for ever."""
    text = """
    ones = torch.ones(1000, device="fatwood")
    first, second, third = (torch.Stream() for _ in range(3))
    start, end = (torch.Event(enable_timing=True) for _ in range(2))
    gate.value = 0
    with first:
        start.record()
        doomed = ones.clone()
        slow = ones.addcdiv(doomed, ones)
        del doomed
        end.record()
    third.wait_event(end)
    with third:
        later = slow.lerp(ones, 0.5)
    with second:
        for _ in range(50):
            quick = torch.full_like(ones, 5).lerp(ones, 0.5)
        assert quick.unique().tolist() == [3]
    second.synchronize()
    assert second.query() and not (end.query() or first.query() or third.query())
    gate.value = 1
    torch.accelerator.current_stream().wait_stream(third)
    assert later.unique().tolist() == [1.5]
    assert end.query() and start.elapsed_time(end) > 0
    """
    succeed(START + text, fuller)


def test_a_back_end_without_events_keeps_its_streams_in_order(tmp_path):
    text = """
    ones = torch.ones(1 << 21, device="fatwood")
    side, done = torch.Stream(), torch.Event(enable_timing=True)
    with side:
        slow = ones.addcdiv(ones, ones)
    torch.accelerator.current_stream().wait_stream(side)
    assert slow[-1].item() == 2
    done.record()
    assert done.query() and side.query() and done.elapsed_time(done) == 0
    """
    succeed(START + text, build_fuller(tmp_path, [("= &events,", "= NULL,")]))
