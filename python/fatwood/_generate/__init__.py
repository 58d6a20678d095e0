"""A lean decoding loop for `transformers`. Importing it imports neither that nor PyTorch."""

import sys
from typing import Any


def generate(
    model: Any,
    input_ids: Any,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **model_kwargs: Any,
) -> Any:
    """Pass this as `model.generate(..., custom_generate=fatwood.generate)`.

    It gives the tokens that the plain loop would, and hands that loop what it does not support.
    """
    from fatwood._generate.loop import run

    # `transformers` gives a custom loop none of these, though it has sent the streamer the prompt.
    caller = sys._getframe(1)
    known = caller.f_locals if caller.f_code.co_name == "generate" else {}
    for name in ("streamer", "assistant_model", "synced_gpus"):
        if known.get(name) is not None:
            model_kwargs.setdefault(name, known[name])
    inputs_tensor = known.get("inputs_tensor")
    return run(
        model,
        input_ids,
        logits_processor,
        stopping_criteria,
        generation_config,
        inputs_tensor,
        model_kwargs,
    )
