"""Tokens a second of a language model of Llama's architecture, on fatwood and on llama.cpp.

Each measurement has a process of its own. It needs the extra `bench`.
"""

import argparse
import functools
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fatwood
import torch
from fatwood._bench.timing import in_fresh_process
from published_models import SMOLLM, download
from tabulate import tabulate

PROMPT, WRITTEN = 256, 48
FORMATS = {16: "F16", 8: "Q8_0", 4: "Q4_0"}  # llama.cpp's, by their bits.


def measure_rates(generate: Callable[[int], object]) -> tuple[float, float]:
    """Return the tokens read and written in a second. The first new token is the prompt's."""
    generate(4)
    reading, both = (
        min(timeit.repeat(functools.partial(generate, count), number=1, repeat=3))
        for count in (1, 1 + WRITTEN)
    )
    return PROMPT / reading, WRITTEN / (both - reading)


def on_pytorch(name: str, bits: int, compiles: bool) -> tuple[float, float]:
    """32 bits stand for stock."""
    model = download(name, "AutoModelForCausalLM", torch.float32 if bits == 32 else torch.bfloat16)
    options: dict[str, Any] = {"do_sample": False}
    if bits < 32:
        fatwood.enable()
    if bits < 16:
        fatwood.quantize(model, bits)
    if compiles:
        model.compile(backend="fatwood", options={"freezing": True})
        options["custom_generate"] = fatwood.generate
    prompt = torch.arange(100, 100 + PROMPT)[None]
    return measure_rates(
        lambda count: model.generate(prompt, min_new_tokens=count, max_new_tokens=count, **options)
    )


def convert(name: str, folder: Path) -> None:
    """Write the weights in each format. With no tokenizer or rotary order, they are for timing."""
    import gguf
    import llama_cpp

    model = download(name, "AutoModelForCausalLM")
    config, file = model.config, gguf.GGUFWriter(folder / "F16", "llama")
    facts = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "head_count": config.num_attention_heads,
        "head_count_kv": config.num_key_value_heads,
        "layer_norm_rms_eps": config.rms_norm_eps,
        "tokenizer_model": "none",
        "vocab_size": config.vocab_size,
    }
    for key, value in facts.items():
        getattr(file, f"add_{key}")(value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for own, weight in model.requires_grad_(False).named_parameters():
        stored = weight.half() if weight.ndim > 1 else weight
        file.add_tensor(names.get_name(own, try_suffixes=[".weight"]), stored.numpy())
    for write in (
        file.write_header_to_file,
        file.write_kv_data_to_file,
        file.write_tensors_to_file,
    ):
        write()
    file.close()
    llama_cpp.set_verbose(False)
    for kind in list(FORMATS.values())[1:]:
        how = llama_cpp.llama_model_quantize_default_params()
        how.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        llama_cpp.llama_model_quantize(bytes(folder / "F16"), bytes(folder / kind), how)


def on_llama_cpp(path: Path) -> tuple[float, float]:
    from llama_cpp import Llama

    threads = dict.fromkeys(("n_threads", "n_threads_batch"), torch.get_num_threads())
    model = Llama(str(path), flash_attn=True, verbose=False, **threads)

    def generate(count: int) -> None:
        model.reset()
        for tokens in [list(range(100, 100 + PROMPT)), *[[100]] * (count - 1)]:
            model.eval(tokens)

    return measure_rates(generate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOLLM)
    name = parser.parse_args().model
    rows = [("stock", 32, *in_fresh_process(on_pytorch, name, 32, False))]
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(convert, name, Path(folder))
        for bits, kind in FORMATS.items():
            rows.append(("llama.cpp", bits, *in_fresh_process(on_llama_cpp, Path(folder, kind))))
            for side, compiles in (("fatwood", False), ("fatwood compiled", True)):
                rows.append((side, bits, *in_fresh_process(on_pytorch, name, bits, compiles)))
    print(tabulate(rows, ("tokens a second", "bits", "read", "written"), floatfmt=".0f"))


if __name__ == "__main__":
    main()
