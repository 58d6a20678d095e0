"""Save a tiny untrained model under the name that the docs download. A folder is found first."""

import tokenizers
import transformers

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

words = {f"word{number}": number for number in range(64)}
tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="word3"))
tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(NAME)
config = transformers.LlamaConfig(
    vocab_size=len(words),
    hidden_size=64,
    intermediate_size=64,
    num_hidden_layers=1,
    num_attention_heads=2,
    eos_token_id=None,
)
transformers.LlamaForCausalLM(config).save_pretrained(NAME)
