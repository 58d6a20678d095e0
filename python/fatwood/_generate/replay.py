"""Running a decoding step's graph again and again, without the model's Python or Dynamo.

That is sound if one graph was the whole step, and all that it took and gave is accounted for. Of
Dynamo's guards, only those on sizes can then change, and they are still checked. The cache moves to
tensors with room to spare, to which a second translation of the graph appends in place.
"""

import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from fatwood._compiler.builder import UntranslatableError
from fatwood._compiler.program import Program, Run
from fatwood._compiler.translate import Growth

LENGTH = 2  # The axis of keys and values.
_LEAST_ROOM = 256  # Tokens.
_INPUTS = ("input_ids", "position_ids", "attention_mask")


class Step(NamedTuple):
    model: torch.nn.Module
    inputs: dict[str, Any]
    slots: list[tuple[Any, str]]  # The attributes that hold the cache,
    cached: list[Tensor]  # and what they held before.
    logits: Tensor


class _Growing(NamedTuple):
    program: Program
    guards: CodeType  # On t0, t1 and so on: the ints among the arguments.


_grown: "weakref.WeakKeyDictionary[Program, _Growing]" = weakref.WeakKeyDictionary()


def _weights_of(model: torch.nn.Module) -> Iterator[Tensor]:
    pending = [
        x for part in model.modules() for x in (*part._parameters.values(), *part._buffers.values())
    ]
    for tensor in pending:
        if tensor is not None:
            yield tensor
        if flatten := getattr(tensor, "__tensor_flatten__", None):
            pending.extend(getattr(tensor, name) for name in flatten()[0])


def _expr(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else size


def _is_appended_to(output: Any, placeholder: fx.Node) -> bool:
    return (
        output.target is torch.ops.aten.cat.default
        and output.args[0][0] is placeholder
        and output.args[1:] in ((LENGTH,), (-2,))
    )


def _grow(program: Program, growing: dict[int, Growth], ints: list[Any]) -> _Growing:
    if program not in _grown:
        guards = ints[0].node.shape_env.produce_guards_expression(ints) or "True"
        again = Program(program.module, program.frozen, growing=growing)
        _grown[program] = _Growing(again, compile(guards, "<guards>", "eval"))
    return _grown[program]


class Replay:
    @classmethod
    def after(cls, run: Run, step: Step) -> "Replay | None":
        """Return what can run the next steps, or None."""
        try:
            return cls(run, step)
        except (KeyError, UntranslatableError):
            return None

    def __init__(self, run: Run, step: Step) -> None:
        graph = run.program.module.graph
        nodes, outputs = graph.find_nodes(op="placeholder"), graph.output_node().args[0]
        places = {id(arg): place for place, arg in enumerate(run.args) if isinstance(arg, Tensor)}
        results = {id(result): index for index, result in enumerate(run.results)}
        growing = {
            places[id(old)]: Growth(LENGTH, results[id(getattr(*slot))])
            for slot, old in zip(step.slots, step.cached, strict=True)
        }
        given = {name: x for name, x in step.inputs.items() if isinstance(x, Tensor)}
        self._inputs = {name: places[id(x)] for name, x in given.items() if id(x) in places}
        known = {*map(id, _weights_of(step.model)), *map(id, step.cached), *map(id, given.values())}
        self._logits = results[id(step.logits)]
        self._length = step.cached[0].shape[LENGTH] + 1

        fakes = [node.meta["val"] for node in nodes]
        lengths = {_expr(fakes[place].shape[LENGTH]) for place in growing}
        if "attention_mask" in self._inputs:
            lengths.add(_expr(fakes[self._inputs["attention_mask"]].shape[-1]))
        sizes = {_expr(size) for place in places.values() for size in fakes[place].shape}
        self._ints = [place for place, arg in enumerate(run.args) if not isinstance(arg, Tensor)]
        self._lengths = [place for place in self._ints if _expr(fakes[place]) in lengths]
        if not (
            places.keys() <= known
            and given.keys() <= set(_INPUTS)
            and all(x.ndim == 2 for x in given.values())
            and "input_ids" in self._inputs
            and len(run.results) == len(step.slots) + 1 == len(growing) + 1
            and all(old.shape[LENGTH] == self._length - 1 for old in step.cached)
            and all(_is_appended_to(outputs[g.output], nodes[p]) for p, g in growing.items())  # type: ignore[index]
            and self._lengths
            and not any(isinstance(length, int) for length in lengths)
            and all(_expr(fakes[place]) in sizes for place in self._ints)
        ):
            raise UntranslatableError

        self._growing = _grow(run.program, growing, [fakes[place] for place in self._ints])
        self._args, self._slots, self._caches = list(run.args), step.slots, list(growing)
        self._capacity = self.steps = 0

    def _make_room(self) -> None:
        self._capacity = self._length + max(self._length // 2, _LEAST_ROOM)
        for (layer, name), place in zip(self._slots, self._caches, strict=True):
            old = self._args[place][:, :, : self._length] if self.steps else getattr(layer, name)
            self._args[place] = old.new_empty((*old.shape[:LENGTH], self._capacity, old.shape[-1]))
            setattr(layer, name, self._args[place][:, :, : self._length].copy_(old))

    def step(self, tokens: Tensor) -> Tensor | None:
        """Return the logits, or None if the model must be called for this length."""
        args, inputs, program = self._args, self._inputs, self._growing.program
        for place in self._lengths:
            args[place] += 1
        ints = {f"t{number}": args[place] for number, place in enumerate(self._ints)}
        if not eval(self._growing.guards, SYMPY_INTERP, {"L": ints}):
            return None
        if self._length >= self._capacity:
            self._make_room()
        args[inputs["input_ids"]] = tokens
        if (place := inputs.get("position_ids")) is not None:  # type: ignore[assignment]
            args[place] = args[place] + 1
        if (place := inputs.get("attention_mask")) is not None:  # type: ignore[assignment]
            args[place] = torch.nn.functional.pad(args[place], (0, 1), value=1)
        if not program.start(args):
            return None
        logits: Tensor = program.finish(args)[self._logits]
        self._length += 1
        self.steps += 1
        return logits

    def give_back_cache(self) -> bool:
        """Leave the cache as the model would have. Return whether any step was replayed."""
        for (layer, name), place in zip(self._slots, self._caches, strict=True):
            if self._capacity:
                setattr(layer, name, self._args[place][:, :, : self._length].contiguous())
        return self.steps > 0
