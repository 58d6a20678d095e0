"""A process has one back end for good, so these tests run once for each."""

import fatwood
import pytest
import torch
from building import build_example


def pytest_addoption(parser):
    parser.addoption("--backend", choices=("built-in", "example"), default="built-in")
    parser.addoption("--all-samples", action="store_true", help="take all of OpInfo's samples")


def pytest_collection_modifyitems(config, items):
    other = "built_in_only" if config.getoption("backend") == "example" else "example_only"
    items[:] = [item for item in items if not item.get_closest_marker(other)]


@pytest.fixture(scope="session")
def library(request, tmp_path_factory):
    """Register the device, and return its back end's path if it has one."""
    example = request.config.getoption("backend") == "example"
    path = build_example(tmp_path_factory.mktemp("back end")) if example else None
    fatwood.register_device(path)
    return path


@pytest.fixture(autouse=True)
def _fresh_start(library):
    torch.manual_seed(0)
    fatwood.reset_stats()
    yield
    fatwood.disable()


def pytest_terminal_summary(terminalreporter):
    reports = (*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed"))
    counts = dict(pair for report in reports for pair in report.user_properties)
    if counts:
        total, unlike = map(sum, zip(*counts.values(), strict=True))
        rest = ", ".join(f"{name} {n}" for name, (_, n) in sorted(counts.items()) if n)
        terminalreporter.write_line(
            f"{total - unlike} of {total} samples agree with stock. Not: {rest}"
        )
