"""fatwood.export and fatwood.load, against eager mode. A loaded model has no fallback."""

import collections
import copy
import dataclasses
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fatwood
import pytest
import torch
import torch.nn.functional as F
from compiling import assert_alike
from exported import STORED, samples, wave
from fatwood._library import PACKAGE
from torch import nn
from torch.export import Dim


class Calls(nn.Module):
    def __init__(self, function, **weights):
        super().__init__()
        self.function = function
        for name, weight in weights.items():
            self.register_buffer(name, weight)

    def forward(self, *args, **kwargs):
        return self.function(*self.buffers(recurse=False), *args, **kwargs)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fw"


def round_trip(path, model, *args, shapes=None, **kwargs):
    model = model if isinstance(model, nn.Module) else Calls(model)
    shapes = (shapes,) if shapes and isinstance(model, Calls) else shapes
    fatwood.export(model, args, path, shapes, kwargs=kwargs)
    return fatwood.load(path)


@torch.no_grad()
def assert_agree(loaded, model, *args, **kwargs):
    got, expected = loaded(*args, **kwargs), model(*args, **kwargs)
    assert_alike(dict(got) if isinstance(got, dict) else got, expected, strides=False)


@pytest.mark.parametrize("name", ["vision", "language", "speech"])
def test_stored_files_and_new_ones_give_what_pytorch_gives(name, path):
    model, shapes, inputs = samples()[name]
    fatwood.export(model, inputs[0], path, shapes)
    kept = list(STORED.glob(f"{name}_*.fw"))
    assert kept
    for loaded in map(fatwood.load, (path, *kept)):
        for args in inputs:
            with torch.no_grad():
                got, expected = loaded(*args), model(*args)
            # A quantised layer's input may round the other way.
            tolerance = 2e-2 if name == "language" else 2e-5
            assert_alike(dict(got) if name == "language" else got, expected, tolerance, False)


def test_a_file_depends_on_no_tier_and_no_switch(path):
    script = (
        "import sys, fatwood, exported\n"
        "for name in ('language', 'speech'):\n"
        "    model, shapes, inputs = exported.samples()[name]\n"
        "    fatwood.export(model, inputs[0], f'{sys.argv[1]}.{name}', shapes)"
    )
    settings = {"FATWOOD_ISA": "portable", "FATWOOD": "1", "PYTHONPATH": Path(__file__).parent}
    subprocess.run([sys.executable, "-c", script, path], env=os.environ | settings, check=True)
    for name in ("language", "speech"):
        model, shapes, inputs = samples()[name]
        fatwood.export(model, inputs[0], path, shapes)
        assert path.read_bytes() == Path(f"{path}.{name}").read_bytes()


def test_ports_have_names_dtypes_and_shapes():
    loaded = fatwood.load(STORED / "language_1.fw")
    assert loaded.inputs == [("ids", torch.int64, (None, None)), ("mask", torch.bool, (None, None))]
    assert loaded.outputs[0] == ("logits", torch.float32, (None, None, 48))


def test_inputs_and_weights_may_lie_in_any_way(path):
    secret = torch.full((6, 8), 1234.5)
    secret[:, ::2] = wave(6, 4)
    weights = {"a": secret[:, ::2], "b": wave(6, 4).t(), "c": wave(4).expand(6, 4), "d": wave(0)}
    model = Calls(lambda a, b, c, d, x, y: ((x + y) @ (a + b.t() + c)).sum(0) + d.sum(), **weights)
    example = wave(6, 5).t()
    loaded = round_trip(path, model, example, example)
    assert secret[0, 1].numpy().tobytes() not in path.read_bytes()
    misaligned = torch.frombuffer(bytearray(121), dtype=torch.float32, offset=1).view(5, 6)
    for x in (example, wave(5, 12)[:, ::2], wave(6).expand(5, 6), torch._neg_view(example)):
        assert_agree(loaded, model, x, misaligned.copy_(wave(5, 6, phase=1)))


def test_outputs_are_row_major_and_belong_to_the_caller(path):
    def function(weight, x):
        y = x * weight
        return y, y, y.t(), y[1:], y.view(-1), x, weight, weight.exp(), x.sum(), x[:0]

    model, x = Calls(function, weight=wave(3)), wave(2, 3)
    loaded = round_trip(path, model, x)
    results = loaded(x)
    assert len({each.data_ptr() for each in (*results[:-1], x)}) == len(results)
    for each in results:
        assert each.is_contiguous()
        each.fill_(7)
    assert_agree(loaded, model, x)
    del loaded
    gc.collect()
    assert all((each == 7).all() for each in results)


def test_memory_goes_back_with_the_model_and_its_results():
    gc.collect()
    before = fatwood.memory_stats()["in_use"]
    loaded = fatwood.load(STORED / "vision_1.fw")
    result = copy.copy(loaded)(wave(9, 3, 12, 10))
    assert fatwood.memory_stats()["in_use"] > before
    del loaded, result
    assert fatwood.memory_stats()["in_use"] == before


def test_threads_share_a_model():
    loaded = fatwood.load(STORED / "vision_1.fw")
    inputs = [wave(1 + n % 11, 3, 12, 10, phase=n) for n in range(60)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(loaded, inputs))
    assert all(map(torch.equal, results, map(loaded, inputs)))


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Record:
    total: torch.Tensor
    nothing: None = None


torch.export.register_dataclass(Record, serialized_type_name="test_export.Record")


def test_arguments_and_results_keep_their_nesting(path):
    class Nested(nn.Module):
        def forward(self, pair, scale, *, named, unused=None):
            total = (pair[0] - pair[1]) * scale + named["a\nb"]
            return {"record": Record(total), "rest": [Pair(total + 1, None), "text", 3]}

    a, b, c = (wave(3, phase=n) for n in range(3))
    loaded = round_trip(path, Nested(), [a, b], 2.5, named={"a\nb": c})
    assert [port.name for port in loaded.inputs] == ["pair.0", "pair.1", "named.'a\\nb'"]
    assert [port.name for port in loaded.outputs] == ["record.total", "rest.0.0"]
    result = loaded(named={"a\nb": a}, pair=(b, c))
    torch.testing.assert_close(result.record.total, (b - c) * 2.5 + a)
    assert result["rest"][1:] == ["text", 3] and result["rest"][0][1] is None
    with pytest.raises(ValueError, match=r"exported with scale=2\.5"):
        loaded([a, b], 3.0, named={"a\nb": c})
    with pytest.raises(TypeError, match=r"takes \(pair, scale, \*, named\)"):
        loaded([a, b], 2.5, {"a\nb": c})
    with pytest.raises(TypeError, match=r"`pair` has the items \[0\], not \[0, 1\]"):
        loaded([a], named={"a\nb": c})


def test_bad_inputs_are_refused():
    loaded, ids = fatwood.load(STORED / "language_1.fw"), torch.zeros(2, 3, dtype=torch.int64)
    mask = ids == 0
    for args, kind, message in [
        ((ids.int(), mask), TypeError, "`ids` is torch.int32, but the model takes torch.int64"),
        ((ids.numpy(), mask), TypeError, "`ids` is ndarray, not a tensor"),
        ((ids.to("meta"), mask), TypeError, "not a dense tensor on the CPU"),
        ((ids, mask[0]), ValueError, r"`mask` has shape \[3\], but .* \[batch, length\]"),
        ((ids.repeat(33, 1), mask.repeat(33, 1)), ValueError, "batch <= 64"),
        ((ids + 48, mask), ValueError, "index 48 is out of bounds"),
    ]:
        with pytest.raises(kind, match=message):
            loaded(*args)
    with pytest.raises(ValueError, match=r"\[batch, 4, 2\*steps\], which here is \[1, 4, 6\]"):
        fatwood.load(STORED / "speech_1.fw")(wave(1, 4, 7))


@pytest.mark.parametrize(
    "test",
    [
        lambda n: n % 3 == 0,
        lambda n: n % 4 != 1,
        lambda n: n > 4,
        lambda n: n * n < 50,
    ],
)
def test_a_branch_on_a_size_becomes_a_condition(test, path):
    model = Calls(lambda x: x + 1 if test(x.shape[0]) else x - 1)
    loaded = round_trip(path, model, wave(6), shapes=({0: Dim.AUTO},))
    for size in range(2, 12):
        if test(size):
            assert_agree(loaded, model, wave(size))
        else:
            with pytest.raises(ValueError, match=r"exported for sizes where .*shape\[0\]"):
                loaded(wave(size))


def test_a_check_on_a_size_does_too(path):
    def function(x):
        torch._check((x.shape[0] < 4) | ((x.shape[0] % 2 == 0) & (x.shape[0] != 8)))
        return x + 1

    loaded = round_trip(path, function, wave(6), shapes=({0: Dim.AUTO},))
    for size in (5, 7, 8):
        with pytest.raises(ValueError, match="exported for sizes where"):
            loaded(wave(size))
    assert_agree(loaded, function, wave(10))


def test_tied_weights_are_stored_once(path):
    embedding, head = nn.Embedding(500, 64), nn.Linear(64, 500, bias=False)
    head.weight = embedding.weight
    model, ids = nn.Sequential(embedding, head), torch.arange(9)
    assert_agree(round_trip(path, model, ids), model, ids)
    assert path.stat().st_size < 1.1 * head.weight.nbytes


def test_calls_on_weights_alone_need_no_kernel(path):
    def function(weight, x):
        return x @ torch.linalg.qr(weight * 2)[1] + torch.eye(4) * torch.arange(0, 1, 0.25)

    model = Calls(function, weight=wave(4000, 4))
    assert_agree(round_trip(path, model, wave(4, 4)), model, wave(4, 4, phase=1))
    assert path.stat().st_size < model.weight.nbytes / 10


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_dtypes(dtype, path):
    model, x = nn.Sequential(nn.Linear(8, 6), nn.LayerNorm(6)).to(dtype), wave(7, 8).to(dtype)
    assert_agree(round_trip(path, model, x), model, x)


@pytest.mark.parametrize(
    ("layer", "size"),
    [
        (lambda: nn.Conv2d(256, 256, 3, padding=1), (14, 14)),
        (lambda: nn.Conv2d(300, 202, 3, groups=2), (9, 13)),
        (lambda: nn.Conv2d(100, 90, 5, stride=2), (25, 21)),
        (lambda: nn.ConvTranspose2d(120, 70, 4, stride=2), (9, 10)),
        (lambda: nn.Conv1d(200, 136, 7), (50,)),
    ],
)
def test_a_small_image_does_not_make_large_weights_larger(layer, size, path):
    model = layer()
    x = torch.randn(1, model.in_channels, *size)
    loaded = round_trip(path, model, x)
    gc.collect()
    before = fatwood.memory_stats()["in_use"]
    with torch.no_grad():
        assert_alike(loaded(x), model(x), 1e-4, strides=False)
    assert fatwood.memory_stats()["in_use"] - before < 1.7 * model.weight.nbytes


def assigns(x):
    y = x.clone()
    y[:, 1:] += x[:, :-1]
    y[:, 1:4][1] = 3
    y[1:, ::2][:, 1:] *= 2
    y[:, 2] = x[:, 0]
    return y, y[:, :2].copy_(x[:, 3:])


def pads(x):
    rows = x.shape[0]
    return F.pad(x, (-1, 2, 0, -rows % 4), value=7), F.pad(x, (0, -2)), F.pad(x, (1, 0, rows, -1))


@pytest.mark.parametrize("function", [assigns, pads])
def test_slices_and_padding_follow_the_sizes(function, path):
    loaded = round_trip(path, function, wave(6, 5), shapes=({0: Dim.AUTO},))
    for rows in (6, 3, 9, 10):
        assert_agree(loaded, function, wave(rows, 5))


def test_a_float_of_a_dynamic_size_is_refused(path):
    with pytest.raises(NotImplementedError, match=r"aten\.mul.*float.*from a dynamic size"):
        round_trip(path, lambda x: x * x.shape[0] ** -0.5, wave(6), shapes=({0: Dim.AUTO},))


def inverts(x):
    return torch.linalg.inv(x + 1)


@pytest.mark.parametrize(
    ("model", "kind", "message"),
    [
        (Calls(inverts), NotImplementedError, r"linalg_inv.*no kernel.*\n.*test_export.py:\d+: "),
        (Calls(lambda x: x[x > 0]), NotImplementedError, "depend on the data"),
        (Calls(lambda x: (x > 0).cumsum(0, dtype=torch.complex64)), NotImplementedError, "cumsum"),
        (nn.Dropout(), NotImplementedError, r"random numbers.*eval\(\)"),
        (nn.BatchNorm1d(3), ValueError, r"writes to `running_mean`.*eval\(\)"),
        (Calls(lambda x: x.add_(1)), ValueError, "writes to"),
    ],
)
def test_a_refusal_says_why_and_leaves_the_old_file(model, kind, message, path):
    path.write_text("old")
    x = wave(3, 3)
    with pytest.raises(kind, match=message):
        fatwood.export(model, (x,), path)
    assert path.read_text() == "old" and list(path.parent.iterdir()) == [path]
    assert torch.equal(x, wave(3, 3))


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        fatwood.export(nn.ReLU(), wave(3), path)
    assert path.read_text() == "old" and list(path.parent.iterdir()) == [path]


def test_replacing_a_file_keeps_its_link_its_mode_and_its_readers(path):
    first, second, x = nn.Linear(3, 2), nn.Linear(3, 2), wave(1, 3)
    loaded, link = round_trip(path, first, x), path.with_name("link")
    path.chmod(0o600)
    link.symlink_to(path)
    assert_agree(round_trip(link, second, x), second, x)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert_agree(loaded, first, x)


def test_bad_paths_are_refused(path):
    for target, message in ((path.parent, "not a regular file"), (path / "x", "does not exist")):
        with pytest.raises(OSError, match=message):
            fatwood.export(nn.ReLU(), wave(3), target)
    with pytest.raises(FileNotFoundError):
        fatwood.load(path)
    torch.save(nn.ReLU(), path)
    with pytest.raises(ValueError, match=r"model.fw: it is not a file that fatwood.export\(\)"):
        fatwood.load(path)


def test_the_example_classifies_as_pytorch_does(tmp_path):
    examples = Path(__file__).parents[2] / "examples"
    settings = [f"-DCMAKE_PREFIX_PATH={PACKAGE}"]
    subprocess.run(["cmake", "-S", examples, "-B", tmp_path, *settings], check=True)
    subprocess.run(["cmake", "--build", tmp_path, "--target", "classify"], check=True)
    pixels = (wave(31, 45, 3) * 40 + torch.linspace(40, 200, 45)[:, None]).byte()
    (tmp_path / "image.ppm").write_bytes(b"P6\n45 31\n255\n" + pixels.numpy().tobytes())
    command = [tmp_path / "classify", STORED / "vision_1.fw", tmp_path / "image.ppm"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()

    mean, spread = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    image = ((pixels / 255 - mean) / spread).permute(2, 0, 1)[None]
    image = F.interpolate(image, (12, 10), mode="bilinear", antialias=True)
    odds, classes = samples()["vision"][0](image)[0].detach().softmax(0).topk(5)
    assert [line.split()[1] for line in lines] == [f"{n}:" for n in classes.tolist()]
    shown = [float(line.split()[2].rstrip("%")) for line in lines]
    assert shown == pytest.approx((100 * odds).tolist(), abs=0.011)
