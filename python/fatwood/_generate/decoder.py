"""A model's logits for each token: by calling it, and by replaying its graph where that is safe."""

from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.modules import module as hooks

from fatwood._compiler.program import Run, recording_runs
from fatwood._generate.replay import LENGTH, Replay, Step


def _has_plain_steps(model: Any) -> bool:
    """Return whether nothing but the model's own forward tells one step from the next."""
    methods = ("prepare_inputs_for_generation", "_update_model_kwargs_for_generation")
    return (
        all(
            getattr(getattr(model, name), "__func__", None)
            is getattr(transformers.GenerationMixin, name)
            for name in methods
        )
        and not (hooks._global_forward_hooks or hooks._global_forward_pre_hooks)
        and not any(part._forward_hooks or part._forward_pre_hooks for part in model.modules())
    )


class Decoder:
    def __init__(self, model: Any, config: Any, kwargs: dict[str, Any]) -> None:
        self.kwargs = kwargs
        self._model, self._config = model, config
        self._replay: Replay | None = None
        self._may_replay: bool | None = None

    def __enter__(self) -> "Decoder":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_replay()

    def _advance(self, outputs: Any, tokens: int = 1) -> None:
        self.kwargs = self._model._update_model_kwargs_for_generation(
            outputs, self.kwargs, is_encoder_decoder=False, num_new_tokens=tokens
        )

    def _stop_replay(self) -> None:
        replay, self._replay = self._replay, None
        if replay and replay.give_back_cache():
            self._advance({}, replay.steps)

    def _layers(self) -> list[Any]:
        """Return the cache's, if each just appends."""
        caches = [value for value in self.kwargs.values() if isinstance(value, transformers.Cache)]
        plain = (
            len(caches) == 1
            and type(caches[0]) is transformers.DynamicCache
            and not getattr(caches[0], "offloading", False)
            and all(
                type(layer) is transformers.DynamicLayer and getattr(layer.keys, "ndim", 0) == 4
                for layer in caches[0].layers
            )
        )
        return list(caches[0].layers) if plain else []

    def read(self, ids: Tensor) -> Tensor:
        outputs = self._model._prefill(ids, self._config, self.kwargs)
        self._advance(outputs)
        logits: Tensor = outputs.logits
        return logits

    def write(self, ids: Tensor, tokens: Tensor) -> Tensor:
        if self._replay and (logits := self._replay.step(tokens)) is not None:
            return logits
        self._stop_replay()
        inputs = self._model.prepare_inputs_for_generation(
            ids, next_sequence_length=1, **self.kwargs
        )
        slots = [(layer, name) for layer in self._layers() for name in ("keys", "values")]
        cached = [getattr(*slot) for slot in slots]
        # That spares the compilation of a graph for this one length.
        for tensor in cached:
            torch._dynamo.maybe_mark_dynamic(tensor, LENGTH)
        if isinstance(mask := inputs.get("attention_mask"), Tensor) and mask.ndim == 2:
            torch._dynamo.maybe_mark_dynamic(mask, 1)
        with recording_runs() as runs:
            outputs = self._model(**inputs, return_dict=True)
        self._advance(outputs)
        if slots and len(runs) == 1:
            self._try_replay(runs[0], Step(self._model, inputs, slots, cached, outputs.logits))
        return outputs.logits  # type: ignore[no-any-return]

    def _try_replay(self, run: Run, step: Step) -> None:
        if self._may_replay is None:
            self._may_replay = _has_plain_steps(self._model)
        # A graph that has served only once may depend on something that it changes.
        if self._may_replay and run.program.recorded_runs > 1:
            self._replay = Replay.after(run, step)
            self._may_replay = self._replay is not None
