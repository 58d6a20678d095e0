"""Translating one of AOTAutograd's graphs. Views become sizes and strides, and leave no node."""

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import sympy
import torch
from torch import fx
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves, tree_map_only

from fatwood._compiler import builder
from fatwood._compiler.builder import DTYPES, Builder, Trait, UntranslatableError, View
from fatwood._compiler.kernels import RULES, Kernel, Site, copy
from fatwood._library import OVERLOADS

aten = torch.ops.aten
_KERNELS = frozenset(OVERLOADS)
_UNDECLARED_VIEWS = (
    aten._unsafe_view.default,
    aten.unsafe_split.Tensor,
    aten.unsafe_split_with_sizes.default,
    aten.lift_fresh.default,
)

_CAPACITY = sympy.Symbol("capacity", integer=True, positive=True)

# What the host does for a node, given its tensors and its symbolic ints.
HostCall = Callable[[Sequence[torch.Tensor], Sequence[int]], list[Any]]


class Source(NamedTuple):
    """Where a run finds a symbol: an argument, or one of its sizes or strides."""

    argument: int
    method: str | None = None
    axis: int = 0


class Growth(NamedTuple):
    """An input that comes in a larger tensor, so that a cat can extend it along `axis`."""

    axis: int
    output: int


def _name(overload: Any) -> str:
    return str(overload.name())


def is_plain(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return value is None
    return (
        value.device.type == "cpu"
        and value.layout == torch.strided
        and value.dtype in DTYPES
        and value.dim() <= builder.MAX_RANK
        and not (value.is_nested or value.is_conj() or value.is_neg())
        and not (value._has_symbolic_sizes_strides and free_unbacked_symbols(value))
    )


def _is_size(value: Any) -> bool:
    return type(value) is int or (
        isinstance(value, torch.SymInt) and not free_unbacked_symbols(value)
    )


def _is_view(target: Any) -> bool:
    return isinstance(target, OpOverload) and (target.is_view or target in _UNDECLARED_VIEWS)


def needs_no_pytorch(overload: OpOverload) -> bool:
    """Return whether it is a view, or has a kernel or a rule, which may still decline a call."""
    return _is_view(overload) or _name(overload) in _KERNELS or _name(overload) in RULES


def _holds_tensors(node: fx.Node) -> bool:
    value = node.meta.get("val")
    return is_plain(value) or all(map(is_plain, tree_leaves(value)))


def is_translatable(node: fx.Node, may_write: bool) -> bool:
    """Return False for a call that must stay in Python, whatever comes before it."""
    target = node.target
    if not all(_holds_tensors(n) or _is_size(n.meta["val"]) for n in (node, *node.all_input_nodes)):
        return False
    if _is_size(node.meta.get("val")):
        return not (isinstance(target, OpOverload) and has_effects(target))
    if not isinstance(target, OpOverload):
        return target is operator.getitem or "val" in node.meta
    if "as_strided" in _name(target):
        # It may reach any part of a storage, so that must be just the tensor.
        source: Any = node.args[0]
        return (
            target is aten.as_strided.default
            and source.op == "call_function"
            and not _is_view(source.target)
            and source.target is not operator.getitem
            and _arguments(node)[3] is None
        )
    if target is aten.copy_.default:
        return may_write
    updates = target is aten.native_batch_norm.default and node.args[5] and node.args[3]
    return not (target._schema.is_mutable or updates)


def _is_token(node: fx.Node) -> bool:
    """It only orders the calls that have effects, and a run may give None for it."""
    return any(
        user.target is torch.ops.higher_order.with_effects and user.args[0] is node
        for user in node.users
    )


def has_effects(target: Any) -> bool:
    return not (
        isinstance(target, OpOverload)
        and target.namespace in ("aten", "prims", "fatwood")
        and target._schema.returns
        and torch.Tag.nondeterministic_seeded not in target.tags
    )


def _arguments(node: fx.Node) -> list[Any]:
    """Return all of an overload's, in the schema's order."""
    schema: Any = node.target._schema  # type: ignore[union-attr]
    rest = schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


class _Slot(NamedTuple):
    """In the arguments of a host's call: one of the tensors, or one of the numbers."""

    kind: int
    place: int


def _fill_in(template: Any, values: tuple[Sequence[Any], Sequence[Any]]) -> Any:
    if isinstance(template, _Slot):
        return values[template.kind][template.place]
    return [_fill_in(item, values) for item in template] if type(template) is list else template


class Translation:
    """A graph in C, and how to give it its arguments and take its results."""

    builder_type: ClassVar[type[Builder]] = Builder

    def __init__(
        self,
        module: fx.GraphModule,
        frozen: Collection[int],
        donates: bool,
        growing: Mapping[int, Growth],
    ) -> None:
        self.host_calls: list[HostCall] = []
        self.symbols: list[Source] = []
        self.tensor_arguments: list[int] = []
        self.attributes: list[torch.Tensor] = []  # They follow the tensors among the arguments.
        # An output is 0 and a tensor's place, 1 and an int's, 2 and an argument's, or 3 and itself.
        self.outputs: list[tuple[int, Any]] = []
        self.builder = self.builder_type(self._find_symbol)
        self._module, self._traits = module, Trait.DONATED if donates else Trait.NONE
        self._frozen, self._growing = frozen, growing
        self._values: dict[fx.Node, Any] = {}
        self._sources: dict[Any, Source] = {}
        self._starts: dict[int, Any] = {}  # Of each buffer in its fake storage, in bytes.

    def translate(self) -> None:
        graph = self._module.graph
        self._add_entry(graph)
        for node in graph.nodes:
            if node.op == "call_function":
                self._values[node] = self._add_call(node)
        self._add_exit(graph.output_node())

    def _find_symbol(self, expr: Any) -> int | None:
        source = self._sources.get(expr)
        if source and source not in self.symbols:
            self.symbols.append(source)
        return self.symbols.index(source) if source else None

    def _note_sources(self, place: int, value: Any) -> None:
        found = {Source(place): value}
        if isinstance(value, torch.Tensor) and place not in self._growing:
            for method in ("size", "stride"):
                axes = enumerate(getattr(value, method)())
                found |= {Source(place, method, axis): size for axis, size in axes}
        for source, size in found.items():
            # An int is quicker to read than a size.
            if isinstance(size, torch.SymInt) and (
                source.method is None or size.node.expr not in self._sources
            ):
                self._sources[size.node.expr] = source

    def _new(self, fake: torch.Tensor, traits: Trait = Trait.NONE) -> View:
        buffer = self.builder.buffer(traits)
        self._starts[buffer] = fake.storage_offset() * fake.itemsize
        return View(buffer, fake.dtype, fake.shape, fake.stride())

    def _view(self, buffer: int, fake: torch.Tensor) -> View:
        offset = fake.storage_offset() * fake.itemsize - self._starts[buffer]
        return View(buffer, fake.dtype, fake.shape, fake.stride(), offset)

    def _add_input(self, place: int, node: fx.Node) -> View:
        traits = self._traits | (Trait.FROZEN if place in self._frozen else Trait.NONE)
        if place not in self._growing:
            view = self._values[node] = self._new(node.meta["val"], traits)
            return view
        view, axis = self._new(node.meta["val"], Trait.GROWS), self._growing[place].axis
        # All such inputs have one capacity.
        self._sources.setdefault(_CAPACITY, Source(place, "size", axis))
        sizes: list[Any] = [
            size.node.expr if isinstance(size, torch.SymInt) else size for size in view.sizes
        ]
        sizes[axis] = _CAPACITY
        whole = view.reshaped(sizes)
        self._values[node] = replace(view, strides=whole.strides)
        return whole

    def _add_entry(self, graph: fx.Graph) -> None:
        inputs = []
        for place, node in enumerate(graph.find_nodes(op="placeholder")):
            value = self._values[node] = node.meta.get("val")
            self._note_sources(place, value)
            if _is_token(node):
                self._values[node] = None
            elif isinstance(value, torch.Tensor) and node.users and is_plain(value):
                self.tensor_arguments.append(place)
                inputs.append(self._add_input(place, node))
        for node in graph.find_nodes(op="get_attr"):
            value = self._values[node] = operator.attrgetter(node.target)(self._module)
            if isinstance(value, torch.Tensor) and is_plain(value):
                self.attributes.append(value)
                inputs.append(self._new(value, Trait.FROZEN if self._frozen else Trait.NONE))
                self._values[node] = inputs[-1]
        self.builder.add(self.builder.host_call("entry", builder.ENTRY, [], [], inputs))

    def _add_exit(self, node: fx.Node) -> None:
        arguments = {n: place for place, n in enumerate(node.graph.find_nodes(op="placeholder"))}
        dropped = {growth.output for growth in self._growing.values()}
        lists: tuple[list[Any], list[Any]] = ([], [])
        places: dict[fx.Node, tuple[int, Any]] = {n: (2, place) for n, place in arguments.items()}
        for index, output in enumerate(node.args[0]):  # type: ignore[arg-type]
            value = self._values[output] if isinstance(output, fx.Node) else output
            if index in dropped or not isinstance(output, fx.Node):
                self.outputs.append((3, None if index in dropped else value))
                continue
            if output not in places and isinstance(value, View | torch.SymInt):
                kind = int(isinstance(value, torch.SymInt))
                places[output] = kind, len(lists[kind])
                lists[kind].append(value)
            elif output not in places and not isinstance(value, int | None):
                raise UntranslatableError
            self.outputs.append(places.get(output, (3, value)))
        self.builder.add(self.builder.host_call("exit", builder.EXIT, *lists, []))

    def _add_call(self, node: fx.Node) -> Any:
        target: Any = node.target
        fake = node.meta.get("val")
        if _is_size(fake):
            return fake
        first = (
            self._values.get(node.args[0]) if node.args and type(node.args[0]) is fx.Node else None
        )
        if target is operator.getitem:
            return first[node.args[1]]  # type: ignore[index]
        if _is_view(target):
            return tree_map_only(torch.Tensor, lambda each: self._view(first.buffer, each), fake)  # type: ignore[union-attr]
        if target is aten.copy_.default:
            self._add_kernels(target, [copy(first, self._look_up(node.args[1]))])  # type: ignore[arg-type]
            return first
        results = tree_map_only(torch.Tensor, self._new, fake)
        flat = [] if fake is None else tree_leaves(results)
        if isinstance(target, OpOverload) and (inner := builder.item_operator(_name(target))):
            self._add_items(target, inner, self._look_up(_arguments(node)), flat)
        elif len(kernels := self._find_kernels(node, flat)) > 1:
            self._add_kernels(target, kernels)
        else:
            args, kwargs = self._look_up((node.args, node.kwargs))
            self._add_host_call(target, args, kwargs, flat, *kernels)
        return results

    def _look_up(self, arguments: Any) -> Any:
        return fx.map_arg(arguments, self._values.__getitem__)

    def _find_kernels(self, node: fx.Node, results: list[View | None]) -> Sequence[Kernel]:
        target = node.target
        if not isinstance(target, OpOverload) or node.kwargs.get("pin_memory"):
            return []
        args = list(self._look_up(_arguments(node)))
        if args and target._schema.arguments[-1].name == "generator" and args[-1] is None:
            args[-1] = builder.GENERATOR
        if rule := RULES.get(_name(target)):

            def part(view: Any, *place: Any) -> View:
                fake = node.meta["val"]
                with fake.fake_mode:
                    return self._view(results[0].buffer, view(fake, *place))  # type: ignore[union-attr]

            return rule(Site(results, part, self.builder.buffer), *args)
        return [Kernel(_name(target), args, results)] if _name(target) in _KERNELS else []

    def _add_items(self, target: Any, inner: str, args: list[Any], results: list[View]) -> None:
        """An operator on lists is a call for each item, so that those fuse."""
        named = [each.name for each in target._schema.arguments if each.kwarg_only]
        for item, result in enumerate(results):
            own = [arg[item] if isinstance(arg, list) else arg for arg in args]
            alone = [[arg[item]] if isinstance(arg, list) else arg for arg in args]
            split = len(args) - len(named)
            kwargs = dict(zip(named, alone[split:], strict=True))
            self._add_host_call(
                target, alone[:split], kwargs, [result], Kernel(inner, own, [result])
            )

    def _add_kernels(self, target: Any, kernels: Sequence[Kernel]) -> None:
        name = self.builder.call(target._schema.name, [], [])
        for kernel in kernels:
            self.builder.add(name, self.builder.call(*kernel))

    def _add_host_call(
        self,
        target: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        results: Sequence[View | None],
        kernel: Kernel | None = None,
    ) -> None:
        taken: tuple[list[Any], list[Any]] = ([], [])

        def template(value: Any) -> Any:
            if isinstance(value, View | torch.SymInt):
                kind = int(isinstance(value, torch.SymInt))
                taken[kind].append(value)
                return _Slot(kind, len(taken[kind]) - 1)
            if isinstance(value, dict | torch.Tensor):
                raise UntranslatableError
            return list(map(template, value)) if isinstance(value, list | tuple) else value

        templates, names, count = (
            template([args, list(kwargs.values())]),
            list(kwargs),
            len(results),
        )

        def call(tensors: Sequence[torch.Tensor], numbers: Sequence[int]) -> list[Any]:
            given, named = _fill_in(templates, (tensors, numbers))
            made = target(*given, **dict(zip(names, named, strict=True)))
            return [made] if isinstance(made, torch.Tensor) else tree_leaves(made)[:count]

        name = target._schema.name if isinstance(target, OpOverload) else target.__name__
        effects = has_effects(target)
        try:
            own = kernel and self.builder.call(*kernel, has_effects=effects)
        except UntranslatableError:
            own = None
        hosts = self.builder.host_call(name, len(self.host_calls), *taken, results, effects)
        self.builder.add(hosts, own)
        self.host_calls.append(call)
