"""fatwood.generate gives what the plain loop of `transformers` does, on small untrained models."""

import functools

import fatwood
import pytest
import torch
import transformers
from compiling import assert_alike, nodes
from fatwood._generate import replay

PROMPTS = torch.randint(3, 90, (3, 7), generator=torch.Generator().manual_seed(0))
PADDED = {"attention_mask": (torch.arange(7) >= torch.tensor([[0], [2], [4]])).long()}


@functools.cache
def make_model(kind="llama", compiled=True, bits=None, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind,
        **{"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2},
        **{"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3},
        **{"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2} | settings,
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    if bits:
        fatwood.quantize(model, bits)
    if compiled:
        model.compile(backend="fatwood", options={"freezing": True})
    return model


@pytest.fixture(autouse=True)
def _many_graphs():
    with torch._dynamo.config.patch(recompile_limit=64):
        yield


def compare(model, prompts, **settings):
    """Return the nodes that fatwood's loop ran."""
    settings = {"max_new_tokens": 12, "do_sample": False} | settings
    outcomes = []
    for loop in (None, fatwood.generate):
        torch.manual_seed(1)
        fatwood.reset_stats()
        outcomes.append(model.generate(prompts, custom_generate=loop, **settings))
    plain, ours = outcomes
    if isinstance(plain, torch.Tensor):
        assert torch.equal(ours, plain)
        return nodes()
    assert_alike(*([each.sequences, each.scores, each.logits] for each in (ours, plain)))
    caches = [
        next(x for x in each.values() if isinstance(x, transformers.Cache))
        for each in (ours, plain)
    ]
    assert_alike(*([(layer.keys, layer.values) for layer in cache.layers] for cache in caches))
    return nodes()


def appends(found):
    return any("append" in name for name in found)


class LongEnough(transformers.StoppingCriteria):
    def __call__(self, ids, scores, **_):
        return ids.shape[1] > 11 + torch.arange(len(ids))


@pytest.mark.parametrize(
    "settings",
    [
        {"min_new_tokens": 12},
        {"do_sample": True, "top_k": 20, "top_p": 0.9, "temperature": 1.5},
        {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2},
        {"eos_token_id": list(range(40, 60)), "min_new_tokens": 4},
        {"stopping_criteria": transformers.StoppingCriteriaList([LongEnough()])},
        {"return_dict_in_generate": True, "output_scores": True, "output_logits": True},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_padded_batch(settings):
    assert appends(compare(make_model(), PROMPTS, **PADDED, **settings))


@pytest.mark.parametrize("model", [{}, {"bits": 4}, {"kind": "gpt2"}], ids=str)
def test_a_cache_that_outgrows_its_room(model, monkeypatch):
    monkeypatch.setattr(replay, "_LEAST_ROOM", 2)
    lengths = {"min_new_tokens": 30, "max_new_tokens": 30}
    assert appends(
        compare(make_model(**model), PROMPTS[:1], return_dict_in_generate=True, **lengths)
    )


@pytest.mark.parametrize(
    "model", [{"compiled": False}, {"kind": "mistral", "sliding_window": 9}], ids=str
)
def test_models_whose_steps_cannot_be_replayed(model):
    assert not appends(compare(make_model(**model), PROMPTS[:1], min_new_tokens=12))


def test_a_hook_runs_at_every_step():
    model, calls = make_model(), []
    with model.lm_head.register_forward_hook(lambda *_: calls.append(None)):
        torch.compiler.reset()
        model.generate(
            PROMPTS[:1], min_new_tokens=6, max_new_tokens=6, custom_generate=fatwood.generate
        )
    torch.compiler.reset()
    assert len(calls) == 6


def test_a_streamer_gets_every_token_and_the_end():
    class Streamer(list):
        def put(self, tokens):
            self.append(tokens.tolist())

        def end(self):
            self.append("end")

    plain, ours = Streamer(), Streamer()
    for streamer, loop in ((plain, None), (ours, fatwood.generate)):
        make_model().generate(
            PROMPTS[:1], max_new_tokens=8, streamer=streamer, custom_generate=loop
        )
    assert ours == plain
    assert ours[-1] == "end"


@pytest.mark.parametrize(
    "settings",
    [{"num_beams": 2}, {"use_cache": False}, {"prompt_lookup_num_tokens": 2}],
    ids=str,
)
def test_the_rest_goes_to_the_plain_loop(settings):
    assert not compare(make_model(compiled=False), PROMPTS[:1], **settings)
