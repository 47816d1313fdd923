"""Tiny chat models, with the tokenizers and templates that real ones have."""

import string
from pathlib import Path

import tokenizers
import torch
import transformers
import trl

from callboard import testing

TEMPLATES = Path(trl.__file__).parent / "chat_templates"
SPECIAL = ["<pad>", "<s>", "</s>", "<think>", "</think>", "<|im_start|>", "<|im_end|>", "<|eot_id|>"]


def make_tokenizer(template="qwen3", *, pieces=False, around="<s> $A", end="</s>"):
    """With pieces it is as SentencePiece's are: it starts each text with a space, and drops that in decoding."""
    characters = [*string.printable[:94], "\n", "▁" if pieces else " "]
    vocabulary = {token: i for i, token in enumerate([*SPECIAL, *characters])}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    core.decoder = tokenizers.decoders.Fuse()
    if pieces:
        core.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
        core.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
    core.add_special_tokens(SPECIAL)
    core.post_processor = tokenizers.processors.TemplateProcessing(around, special_tokens=[("<s>", 1), ("</s>", 2)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", bos_token="<s>", eos_token=end, clean_up_tokenization_spaces=True
    )
    tokenizer.chat_template = template and (template if "{" in template else template_named(template))
    return tokenizer


def template_named(name):
    return (TEMPLATES / f"{name}.jinja").read_text()


def save_model(folder, tokenizer, *, says=(), auto=transformers.AutoModelForCausalLM, **settings):
    """Saves a random Llama. Given distinct tokens to say, it replies with just those and the end token."""
    sizes = {"hidden_size": 128, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 0, "eos_token_id": tokenizer.eos_token_id}
    torch.manual_seed(0)
    model = auto.from_config(transformers.LlamaConfig(**sizes | ids | {"initializer_range": 0.1} | settings))
    if says:
        script = tokenizer.convert_tokens_to_ids([*says, tokenizer.eos_token])
        with torch.no_grad():
            for name, parameter in model.named_parameters():
                if name.endswith(("o_proj.weight", "down_proj.weight", "lm_head.weight")):
                    parameter.zero_()
            model.model.embed_tokens.weight.copy_(torch.eye(len(tokenizer), 128))
            for token in range(len(tokenizer)):
                model.lm_head.weight[script[script.index(token) + 1 if token in script[:-1] else 0], token] = 10
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def one_row(actor, method, args=None, **record):
    """Returns the outputs of a call on one record."""
    result = testing.call(actor, method, {name: [value] for name, value in record.items()}, args)
    return {name: column[0] for name, column in result.columns.items()}


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}
