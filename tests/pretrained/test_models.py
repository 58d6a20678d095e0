"""Published models, with their own weights, give stock's answers. `make check-models` runs this."""

import copy

import fatwood
import pytest
import torch
import transformers

TEXTS = [
    "The kernel reads each row once, and so",
    "A wrong number is worse than a slow one, because nobody notices it until",
]


def on_both(function, *wanted):
    """Return stock's result and fatwood's, having seen its kernels run the `wanted` operators."""
    torch.manual_seed(0)
    stock = function()
    with fatwood.enable():
        fatwood.reset_stats()
        torch.manual_seed(0)
        ours = function()
        ran = {name for name, tiers in fatwood.stats().items() if set(tiers) != {"torch"}}
    assert {f"aten::{name}" for name in wanted} <= ran
    return ours, stock


def tokenize(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer(TEXTS, padding=True, return_tensors="pt")


@pytest.fixture(scope="module")
def gpt2():
    name = "distilbert/distilgpt2"
    return transformers.AutoModelForCausalLM.from_pretrained(name), tokenize(name)


@pytest.mark.parametrize("beams", [1, 3])
def test_distilgpt2_writes_the_same_text(gpt2, beams):
    model, batch = gpt2
    ours, stock = on_both(
        lambda: model.generate(**batch, max_new_tokens=40, do_sample=False, num_beams=beams),
        "native_layer_norm",
        "index_select",
    )
    assert ours.shape[1] > batch.input_ids.shape[1]
    assert torch.equal(ours, stock)


def test_distilgpt2_is_fine_tuned_alike(gpt2):
    original, batch = gpt2
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)

    def losses():
        model, values = copy.deepcopy(original).train(), []
        optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
        for _ in range(5):
            optimizer.zero_grad()
            loss = model(**batch, labels=labels).loss
            loss.backward()
            optimizer.step()
            values.append(loss.item())
        return values

    ours, stock = on_both(losses, "embedding_dense_backward", "addcdiv_")
    assert ours[-1] < ours[0]
    assert ours == pytest.approx(stock, rel=1e-4)


@torch.inference_mode()
def test_minilm_gives_the_same_embeddings():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, batch = transformers.AutoModel.from_pretrained(name), tokenize(name)
    ours, stock = on_both(lambda: model(**batch).last_hidden_state, "gelu", "native_layer_norm")
    torch.testing.assert_close(ours, stock, rtol=1e-4, atol=1e-5)


@torch.inference_mode()
def test_resnet_gives_the_same_classes():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")

    def logits():
        blobs = torch.nn.functional.interpolate(torch.randn(2, 3, 14, 14), 224, mode="bicubic")
        return model(blobs).logits

    ours, stock = on_both(logits, "convolution", "native_batch_norm", "max_pool2d_with_indices")
    torch.testing.assert_close(ours, stock, rtol=1e-4, atol=1e-4)
    assert torch.equal(ours.topk(5).indices, stock.topk(5).indices)


def test_resnet_is_fine_tuned_alike():
    """Training magnifies any rounding. So the yardstick is how far stock's two layouts part."""
    original = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")

    def losses(layout=torch.contiguous_format):
        torch.manual_seed(0)
        model, values = copy.deepcopy(original).to(memory_format=layout).train(), []
        images = torch.nn.functional.interpolate(torch.randn(64, 3, 8, 8), 64, mode="bicubic")
        labels = torch.randint(1000, (64,))
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
        for batch in torch.randint(64, (100, 8)):
            optimizer.zero_grad()
            loss = model(images[batch].contiguous(memory_format=layout), labels=labels[batch]).loss
            loss.backward()
            optimizer.step()
            values.append(loss.item())
        return torch.tensor(values)

    ours, stock = on_both(losses, "convolution", "convolution_backward")
    apart, usual = ((each - stock).abs().mean() for each in (ours, losses(torch.channels_last)))
    print(f"The losses differ by {apart:.4f} on average, and stock's own by {usual:.4f}.")
    assert ours[-10:].mean() < ours[:10].mean()
    # Each is one draw of a chaotic process.
    assert apart <= 2 * usual


@torch.inference_mode()
def test_whisper_hears_the_same():
    name, rate = "openai/whisper-tiny", 16_000
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    time = torch.arange(3 * rate) / rate
    warble = torch.sin(1400 * time + 90 * torch.sin(9 * time)) * torch.sin(5 * time)

    def transcribe():
        features = extractor(warble.numpy(), sampling_rate=rate, return_tensors="pt").input_features
        tokens = model.generate(features, language="en", max_new_tokens=20)
        return tokens, model(features, decoder_input_ids=tokens).logits

    ours, stock = on_both(transcribe, "gelu", "native_layer_norm")
    assert ours[0].numel() > 0
    torch.testing.assert_close(ours, stock, rtol=1e-3, atol=1e-3)
