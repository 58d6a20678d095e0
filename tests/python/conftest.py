import fatwood
import hypothesis
import pytest
import torch

pytest.register_assert_rewrite("helpers")
import helpers  # noqa: E402

hypothesis.settings.register_profile(
    "fatwood", deadline=None, derandomize=True, database=None, max_examples=300
)
hypothesis.settings.register_profile("thorough", deadline=None, database=None, max_examples=5000)
hypothesis.settings.load_profile("fatwood")
# Otherwise only the first side of a comparison would give some warnings.
torch.set_warn_always(True)


def pytest_addoption(parser):
    parser.addoption("--all-samples", action="store_true", help="take many more samples")


@pytest.fixture(autouse=True)
def _fresh_start(request):
    helpers.under_test["only"] = getattr(request.module, "UNDER_TEST", None)
    torch.manual_seed(0)
    fatwood.reset_stats()
    yield
    fatwood.disable()


@pytest.fixture
def enabled():
    helpers.enable()


@pytest.fixture
def on_fatwood(enabled):
    """Enable fatwood, and fail unless its kernels ran every call of its operators."""
    yield
    helpers.assert_fatwood_ran()


@pytest.fixture(scope="session")
def own_products():
    """Skip where a rule leaves products or convolutions to PyTorch, as on Intel's processors."""
    with fatwood.enable():
        for dtype in helpers.FLOATS:
            torch.ones(64, 64, dtype=dtype) @ torch.ones(64, 64, dtype=dtype)
    if "torch" in fatwood.stats()["aten::mm"]:
        pytest.skip("PyTorch's products are faster here")
