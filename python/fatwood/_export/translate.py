"""Translating a traced model to calls of kernels alone. What needs PyTorch is refused."""

import ctypes
import re
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves, tree_map_only

from fatwood._compiler import builder
from fatwood._compiler.builder import DTYPES, Builder, Call, Trait, UntranslatableError, View
from fatwood._compiler.kernels import Kernel, copy, fill
from fatwood._compiler.translate import Translation, is_plain, is_translatable
from fatwood._export.constants import Constants
from fatwood._export.sizes import Sizes, violation
from fatwood._export.structure import name_tensors
from fatwood._export.trace import Trace
from fatwood._library import LIBRARY

aten = torch.ops.aten
_NO_KERNEL = "fatwood has no kernel for it"
# The tracer has made these checks, or made conditions of them.
_CHECKS = (
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)
# Their result has the strides of their first argument, which may be a slice.
_KEEP_STRIDES = (aten.copy.default, aten.slice_scatter.default, aten.select_scatter.default)
_REFUSED: dict[Any, str] = {
    aten._weight_int4pack_mm_for_cpu.default: "its weights are packed for one processor"
}


class Options(ctypes.Structure):
    """fw_options, of which a file keeps two."""

    _fields_ = (
        ("tier", ctypes.c_int),
        ("default_dtype", ctypes.c_int),
        ("storage", ctypes.c_void_p * 2),
        ("torch_release", ctypes.c_int),
        ("rest", ctypes.c_int64 * 3),
    )


_c = ctypes.CDLL(str(LIBRARY))
_c.fw_last_error.restype = ctypes.c_char_p


class Port(NamedTuple):
    name: str
    shape: str
    view: View


class Recorder(Builder):
    """It also keeps what a file needs, by the numbers that the core gives."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.exprs = {0: (0, 0, 0), 1: (0, 1, 0)}  # Every graph starts with these constants.
        self.buffer_count = 0
        weakref.finalize(self, _c.fw_graph_destroy, ctypes.c_void_p(self.graph))

    def _make(self, kind: int, first: int, second: int = 0) -> int:
        number = super()._make(kind, first, second)
        self.exprs.setdefault(number, (kind, first, second))
        return number

    def buffer(self, traits: Trait = Trait.NONE) -> int:
        self.buffer_count += 1
        return super().buffer(traits)


def _source_line(node: fx.Node) -> str:
    """The innermost line outside PyTorch and fatwood."""
    frames = re.findall(r'File "(.*)", line (\d+).*\n\s*(.*)', node.meta.get("stack_trace") or "")
    frames = [each for each in frames if not each[0].startswith("<eval_with_key>")]
    libraries = [Path(torch.__file__).parent, Path(__file__).parents[1]]
    own = [each for each in frames if not any(map(Path(each[0]).is_relative_to, libraries))]
    return "\n  {}:{}: {}".format(*(own or frames)[-1]) if frames else ""


def _refusal(node: fx.Node, reason: str) -> NotImplementedError:
    target = node.args[1] if node.target is torch.ops.higher_order.with_effects else node.target
    name, origin = str(target), str(node.meta.get("original_aten") or target)
    name = name if name == origin else f"{name}, a part of {origin}"
    return NotImplementedError(f"cannot export {name}: {reason}{_source_line(node)}")


def _fill_gaps(fake: torch.Tensor, view: Any) -> list[Kernel]:
    """The loader wants a new buffer written all over, so that no old memory can be read."""
    span = 1 + sum((size - 1) * step for size, step in zip(view.sizes, view.strides, strict=True))
    if statically_known_true(span == fake.numel()):
        return []
    return [fill(view.reshaped([torch.sym_max(span, 0)]), 0)]


class ModelTranslation(Translation):
    builder: Recorder
    builder_type = Recorder

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace.program.graph_module, frozen=(), donates=False, growing={})
        self.trace = trace
        self._input_names = list(name_tensors({"dict": trace.arguments.items()}))
        self.sizes = Sizes(trace, self._input_names)
        major, minor = map(int, torch.__version__.split(".")[:2])
        self.options = Options(
            0, DTYPES[torch.get_default_dtype()], torch_release=100 * major + minor
        )
        self.conditions: dict[int, str] = {}
        self.input_ports: list[Port] = []
        self.output_ports: list[Port] = []
        self.weights: list[tuple[View, torch.Tensor]] = []
        self.calls: list[tuple[fx.Node, Call]] = []
        self._constants = Constants(trace.program.graph, trace.weights)
        self._node: Any = None  # That is being translated.

    def _find_symbol(self, expr: Any) -> int | None:
        return list(self.sizes.symbols).index(expr) if expr in self.sizes.symbols else None

    def _port(self, name: str, view: View) -> Port:
        return Port(name, f"[{', '.join(map(self.sizes.show, view.sizes))}]", view)

    def _add_condition(self, condition: Any) -> None:
        text = self.sizes.show(condition)
        try:
            self.conditions.setdefault(self.builder.expr(violation(condition)), text)
        except (UntranslatableError, TypeError):
            raise NotImplementedError(f"cannot export the condition {text} on sizes") from None

    def _add_entry(self, graph: fx.Graph) -> None:
        for node in graph.find_nodes(op="placeholder"):
            self._values[node] = value = node.meta.get("val")
            if node in self.trace.inputs or node in self.trace.weights:
                if not is_plain(value):
                    raise TypeError(
                        f"cannot export `{node.name}`: it is not a dense tensor on the CPU, "
                        "in a dtype that fatwood has"
                    )
                self._values[node] = self._new(value)
        views = [self._values[node] for node in self.trace.inputs]
        self.input_ports += map(self._port, self._input_names, views)
        self.weights += ((self._values[node], own) for node, own in self.trace.weights.items())

    def _add_call(self, node: fx.Node) -> Any:
        try:
            return self._translate_call(node)
        except NotImplementedError:
            fakes = tree_leaves(node.meta.get("val"))
            if node not in self._constants or not all(map(is_plain, fakes)):
                raise
        views = tree_map_only(torch.Tensor, self._new, node.meta["val"])
        made = zip(tree_leaves(views), tree_leaves(self._constants.evaluate(node)), strict=True)
        self.weights += (pair for pair in made if pair[0])
        return views

    def _translate_call(self, node: fx.Node) -> Any:
        self._node, target, value = node, node.target, node.meta.get("val")
        if node.meta.get("unbacked_bindings"):
            raise _refusal(node, "a size or a number in the graph would depend on the data")
        if target in _CHECKS or isinstance(value, torch.SymBool | torch.SymFloat | bool | float):
            return value
        if target is aten._assert_scalar.default:
            if isinstance(condition := self._look_up(node.args[0]), torch.SymBool):
                self._add_condition(condition.node.expr)
            return None
        if any(isinstance(n.meta.get("val"), torch.SymFloat) for n in node.all_input_nodes):
            raise _refusal(node, "it takes a float that is computed from a dynamic size")
        if torch.Tag.nondeterministic_seeded in getattr(target, "tags", ()) and (
            "attention" not in str(target)
        ):
            raise _refusal(node, "it draws random numbers, as dropout does before model.eval()")
        if not isinstance(target, torch._ops.OpOverload) and isinstance(value, list | tuple):
            raise _refusal(node, _NO_KERNEL)
        if target in _REFUSED or not is_translatable(node, may_write=False):
            raise _refusal(node, _REFUSED.get(target, _NO_KERNEL))
        try:
            return super()._add_call(node)
        except UntranslatableError:
            raise _refusal(node, "fatwood cannot express one of its sizes or arguments") from None

    def _add_kernels(self, target: Any, kernels: Sequence[Kernel]) -> None:
        if target in _KEEP_STRIDES:
            kernels = [*_fill_gaps(self._node.meta["val"], *kernels[0].results), *kernels]
        self.calls += [(self._node, self.builder.call(*kernel)) for kernel in kernels]

    def _add_host_call(
        self,
        target: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        results: Sequence[View | None],
        kernel: Kernel | None = None,
    ) -> None:
        if not kernel:
            raise _refusal(self._node, _NO_KERNEL)
        self._add_kernels(target, [kernel])

    def _given(self) -> list[View]:
        return [port.view for port in self.input_ports] + [view for view, _ in self.weights]

    def _own_buffer(self, node: fx.Node) -> View:
        """The caller frees each output, which is therefore all of a row-major buffer."""
        view: View = self._values[node]
        views = self._given() + [port.view for port in self.output_ports]
        dense = view.reshaped(view.sizes)
        axes = zip(view.sizes, view.strides, dense.strides, strict=True)
        if (
            all(view.buffer != other.buffer for other in views)
            and statically_known_true(view.offset == 0)
            and all(
                statically_known_true((size == 1) | (own == wanted)) for size, own, wanted in axes
            )
        ):
            return view
        result = replace(dense, buffer=self.builder.buffer(), offset=0)
        self._node = node
        self._add_kernels(None, [copy(result, view)])
        return result

    def _drop_unused(self) -> None:
        """Such as the weights from which a constant has been computed."""
        needed, kept = {port.view.buffer for port in self.output_ports}, []
        for node, call in reversed(self.calls):
            buffers = [tensor.buffer for tensor in call.tensors[: call.tensor_count]]
            if needed.intersection(buffers[call.input_count :]):
                needed.update(buffer for buffer in buffers if buffer >= 0)
                kept.append((node, call))
        self.calls = kept[::-1]
        self.weights = [(view, own) for view, own in self.weights if view.buffer in needed]

    def _add_exit(self, node: fx.Node) -> None:
        named = isinstance(self.trace.result, dict) and "dict" in self.trace.result
        names = name_tensors(self.trace.result, "" if named else "output")
        for name, output in zip(names, self.trace.outputs, strict=True):
            self.output_ports.append(self._port(name, self._own_buffer(output)))
        self._drop_unused()
        # Translating may have added some.
        for condition in self.sizes.conditions():
            self._add_condition(condition)

    def check(self) -> None:
        """Raise unless the kernels take every call, at the example's sizes."""
        own, outputs = self.builder, [port.view for port in self.output_ports]
        own.add(own.host_call("entry", builder.ENTRY, [], [], self._given()))
        for _, call in self.calls:
            own.add(call)
        own.add(own.host_call("exit", builder.EXIT, outputs, [], []))
        example = [symbol.example for symbol in self.sizes.symbols.values()]
        symbols, number = (ctypes.c_int64 * len(example))(*example), ctypes.c_int()
        graph, options = ctypes.c_void_p(self.builder.graph), ctypes.byref(self.options)
        if _c.fw_graph_check(graph, symbols, options, ctypes.byref(number)):
            reason = _c.fw_last_error().decode(errors="replace")
            if not 0 < number.value <= len(self.calls):
                raise RuntimeError(f"cannot export the model: {reason}")
            raise _refusal(self.calls[number.value - 1][0], reason)


def translate(trace: Trace) -> ModelTranslation:
    translation = ModelTranslation(trace)
    translation.translate()
    translation.check()
    return translation
