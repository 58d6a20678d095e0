"""A translated graph, as a function that AOTAutograd calls."""

import threading
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import fx

from fatwood._binding import binding
from fatwood._compiler.translate import Growth, Translation

_binding = binding()
_start = torch.ops.fatwood_graph.start.default._op
_finish = torch.ops.fatwood_graph.finish.default._op
_DECLINED, _WILL_FOLD = 0, 2
_REFUSAL = "fatwood's kernel for "

_programs: "weakref.WeakValueDictionary[int, Program]" = weakref.WeakValueDictionary()
_library: Any = torch.library.Library("fatwood_graph", "IMPL")  # type: ignore[no-untyped-call]
_library.impl(
    "call",
    lambda graph, id, *values: _programs[graph].translation.host_calls[id](*values),
    "CompositeImplicitAutograd",
)


class Run(NamedTuple):
    program: "Program"
    args: list[Any]
    results: list[Any]


class _ThreadState(threading.local):
    runs: list[Run] | None = None


_thread = _ThreadState()


@contextmanager
def recording_runs() -> Iterator[list[Run]]:
    """Collect this thread's runs of forward graphs."""
    before, _thread.runs = _thread.runs, []
    try:
        yield _thread.runs
    finally:
        _thread.runs = before


def written_arguments(module: fx.GraphModule) -> list[int]:
    copies = module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    targets = {copy.args[0] for copy in copies}
    arguments = enumerate(module.graph.find_nodes(op="placeholder"))
    return [place for place, node in arguments if node in targets]


def _forget(program: "weakref.ref[Program]", storage: int) -> None:
    if alive := program():
        _binding.fatwood_forget_weights(alive.address, storage)


class Program:
    def __init__(
        self,
        module: fx.GraphModule,
        frozen: Collection[int] = (),
        donates: bool = False,
        growing: Mapping[int, Growth] | None = None,
    ) -> None:
        self.module, self.frozen, self._donates = module, frozen, donates
        self.recorded_runs = 0
        self._boxed_call = True  # It takes a list, which it may empty.
        self.translation: Translation = Translation(module, frozen, donates, growing or {})
        self.address: int = _binding.fatwood_adopt_graph(self.translation.builder.graph)
        weakref.finalize(self, _binding.fatwood_destroy_graph, self.address).atexit = False
        self.translation.translate()
        _programs[self.address] = self
        self._watched: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def start(self, args: Sequence[Any]) -> bool:
        """Return False if the core cannot run the graph on these arguments."""
        own = self.translation
        tensors = [args[place] for place in own.tensor_arguments] + own.attributes
        symbols = [
            getattr(args[place], method)(axis) if method else args[place]
            for place, method, axis in own.symbols
        ]
        outcome = _start(self.address, tensors, symbols)
        if outcome == _WILL_FOLD:
            self._watch_weights(args)
        return bool(outcome != _DECLINED)

    def _watch_weights(self, args: Sequence[Any]) -> None:
        """What is made from a model's weights goes when they do."""
        for place in set(self.frozen) & set(self.translation.tensor_arguments):
            storage = args[place].untyped_storage()
            if storage not in self._watched:
                self._watched.add(storage)
                weakref.finalize(storage, _forget, weakref.ref(self), storage._cdata).atexit = False

    def finish(self, args: list[Any] | dict[int, Any]) -> list[Any]:
        try:
            lists = (*_finish(), args)
        except (RuntimeError, IndexError) as error:
            if not isinstance(args, list) or not str(error).startswith(_REFUSAL):
                raise
            refusal = error
        else:
            return [
                what if kind == 3 else lists[kind][what] for kind, what in self.translation.outputs
            ]
        self._raise_as_eager(args)
        raise refusal

    def _raise_as_eager(self, args: Sequence[Any]) -> None:
        """PyTorch has its own words for a bad index. It gets copies of what the graph writes."""
        written = written_arguments(self.module)
        self.module(*(x.clone() if place in written else x for place, x in enumerate(args)))

    def __call__(self, args: list[Any]) -> Any:
        if not self.start(args):
            return self.module(*args)
        if self._donates:
            # An output that is an argument must outlast the list.
            passed = {what: args[what] for kind, what in self.translation.outputs if kind == 2}
            args.clear()
            return self.finish(passed)
        results = self.finish(args)
        if _thread.runs is not None:
            self.recorded_runs += 1
            _thread.runs.append(Run(self, list(args), list(results)))
        return results
