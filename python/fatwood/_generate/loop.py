"""Choosing each token. Streaming the weights empties the caches, so every Python call counts."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.generation import utils

from fatwood._generate.decoder import Decoder

Processor = Callable[[Tensor, Tensor], Tensor]


def _forbidding_the_end(processor: Any, shortest: int) -> Processor:
    ends = processor.eos_token_id.flatten()

    def process(ids: Tensor, scores: Tensor) -> Tensor:
        if ids.shape[-1] >= shortest:
            return scores
        return scores.index_fill(1, ends, -math.inf)

    return process


def _quicken(processor: Any, vocabulary: int) -> Processor:
    """These two would search the vocabulary at each token."""
    if type(processor) is transformers.MinLengthLogitsProcessor:
        shortest = processor.min_length
    elif type(processor) is transformers.MinNewTokensLengthLogitsProcessor:
        shortest = processor.prompt_length_to_skip + processor.min_new_tokens
    else:
        return processor  # type: ignore[no-any-return]
    known = all(0 <= end < vocabulary for end in processor.eos_token_id.flatten().tolist())
    return _forbidding_the_end(processor, shortest) if known else processor


class _Stopping:
    """The usual criteria are judged on Python's ints."""

    def __init__(self, criteria: Sequence[Any], batch: int, pad: Tensor | None) -> None:
        self.pad = pad if any(hasattr(each, "eos_token_id") for each in criteria) else None
        self.finished = [False] * batch
        self._ends: set[int] = set()
        self._longest = math.inf
        self._others = transformers.StoppingCriteriaList()
        for each in criteria:
            if type(each) is transformers.EosTokenCriteria:
                self._ends.update(each.eos_token_id.flatten().tolist())
            elif type(each) is transformers.MaxLengthCriteria and each.max_length <= (
                each.max_position_embeddings or math.inf  # Beyond that it warns.
            ):
                self._longest = min(self._longest, each.max_length)
            else:
                self._others.append(each)

    def pad_finished(self, tokens: Tensor) -> Tensor:
        if self.pad is None or not any(self.finished):
            return tokens
        return torch.where(torch.tensor(self.finished, device="cpu")[:, None], self.pad, tokens)

    def is_over(self, ids: Tensor, tokens: Tensor, scores: Any) -> bool:
        others = self._others(ids, scores).tolist() if self._others else self.finished
        rows = zip(self.finished, others, tokens.tolist(), strict=True)
        self.finished = [before or other or token in self._ends for before, other, [token] in rows]
        return all(self.finished) or ids.shape[1] >= self._longest


def _is_supported(model: Any, ids: Tensor, processors: Any, config: Any, kwargs: Any) -> bool:
    return (
        hasattr(model, "_prefill")
        and "next_sequence_length"
        in inspect.signature(model.prepare_inputs_for_generation).parameters
        and type(model)._sample is transformers.GenerationMixin._sample
        and ids.device.type == model.device.type == "cpu"
        and ids.ndim == 2
        and bool(kwargs.get("use_cache"))
        and not (model.config.is_encoder_decoder or kwargs.get("synced_gpus"))
        and not (config.output_attentions or config.output_hidden_states)
        and all(len(inspect.signature(each.__call__).parameters) == 2 for each in processors)
    )


def run(
    model: Any,
    ids: Tensor,
    processors: Any,
    criteria: Any,
    config: Any,
    inputs_tensor: Tensor | None,
    kwargs: dict[str, Any],
) -> Any:
    method = utils.GENERATION_MODES_MAPPING[
        config.get_generation_mode(kwargs.get("assistant_model"))
    ]
    if "/" in method:
        raise ValueError(f"fatwood.generate cannot run the loop of {method}: pass that instead")
    if method == "_assisted_decoding":
        kwargs["inputs_tensor"] = inputs_tensor
    if method != "_sample" or not _is_supported(model, ids, processors, config, kwargs):
        return getattr(type(model), method)(model, ids, processors, criteria, config, **kwargs)

    streamer = kwargs.pop("streamer", None)
    kwargs.pop("synced_gpus", None)
    stopping = _Stopping(criteria, len(ids), config._pad_token_tensor)
    keeps = config.return_dict_in_generate
    all_scores: Any = () if keeps and config.output_scores else None
    all_logits: Any = () if keeps and config.output_logits else None
    with Decoder(model, config, kwargs) as decoder:
        logits = decoder.read(ids)
        steps = [_quicken(processor, logits.shape[-1]) for processor in processors]
        while True:
            scores = logits = logits[:, -1].to(torch.float32, copy=True)
            for step in steps:
                scores = step(ids, scores)
            all_scores = None if all_scores is None else (*all_scores, scores)
            all_logits = None if all_logits is None else (*all_logits, logits)
            if config.do_sample:
                tokens = torch.multinomial(scores.softmax(-1), 1)
            else:
                tokens = scores.argmax(-1, keepdim=True)
            tokens = stopping.pad_finished(tokens)
            ids = torch.cat([ids, tokens], 1)
            is_over = stopping.is_over(ids, tokens, all_scores)
            if streamer is not None:
                streamer.put(tokens[:, 0])
            if is_over:
                break
            logits = decoder.write(ids, tokens)
    if streamer is not None:
        streamer.end()
    if not keeps:
        return ids
    fields = inspect.signature(utils.GenerateDecoderOnlyOutput).parameters
    cache = next((decoder.kwargs[n] for n in utils.ALL_CACHE_NAMES if n in decoder.kwargs), None)
    name = "cache" if "cache" in fields else "past_key_values"
    return utils.GenerateDecoderOnlyOutput(ids, all_scores, all_logits, **{name: cache})
