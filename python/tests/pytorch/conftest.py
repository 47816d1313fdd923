import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers

ROOT = Path(__file__).parents[3]
CHARACTERS = "abcdefghijklmnopqrstuvwxyz :\n"


def save_tiny(folder, model_class, config_class, characters=CHARACTERS, **settings):
    """Saves a random model with a tokenizer of single characters."""
    vocabulary = {token: i for i, token in enumerate(["<end>", "<unknown>", *characters])}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="<unknown>"))
    core.decoder = tokenizers.decoders.Fuse()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", unk_token="<unknown>")
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}:{{ m.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = config_class(
        vocab_size=len(vocabulary),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=256,
        initializer_range=0.2,
        bos_token_id=None,
        eos_token_id=0,
        **settings,
    )
    model_class.from_config(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """Its 31 tokens do not divide between two ranks, and its embeddings are tied."""
    folder, settings = tmp_path_factory.mktemp("llama"), {"intermediate_size": 24, "tie_word_embeddings": True}
    return save_tiny(folder, transformers.AutoModelForCausalLM, transformers.LlamaConfig, **settings)


@pytest.fixture(scope="session")
def gpt2(tmp_path_factory):
    """It has dropout, absolute positions and transposed linear layers."""
    return save_tiny(tmp_path_factory.mktemp("gpt2"), transformers.AutoModelForCausalLM, transformers.GPT2Config)


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("bert"), {"intermediate_size": 24, "id2label": {0: "good", 1: "bad"}}
    return save_tiny(folder, transformers.AutoModelForSequenceClassification, transformers.BertConfig, **settings)


class Run:
    def __init__(self, folder):
        self.folder = folder

    def lines(self, name):
        return [json.loads(line) for line in (self.folder / name).read_text().splitlines()]

    def series(self, metric):
        return [line[metric] for line in self.lines("metrics.jsonl")]

    def notes(self, model, what):
        """Returns what the watched actors have written down."""
        return [
            note["value"] for note in self.lines("../notes.jsonl") if (note["model"], note["what"]) == (model, what)
        ]

    def weights(self, model):
        return transformers.AutoModelForCausalLM.from_pretrained(self.folder / "final" / model).state_dict()


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    subprocess.run(["go", "build", "-o", folder, "./cmd/head", "./cmd/worker"], cwd=ROOT, check=True)
    return folder / "head"


@pytest.fixture(scope="session")
def check(binary):
    """Returns what `head check` prints, which must end with the given code."""

    def run(code, pipeline, *flags):
        env = os.environ | {"CALLBOARD_PYTHON": sys.executable}
        done = subprocess.run([binary, "check", ROOT / pipeline, *flags], env=env, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stderr if code else done.stdout

    return run


@pytest.fixture(scope="session")
def head(tmp_path_factory, binary):
    """Runs a pipeline, given as a file or as a dict and its records."""

    def run(pipeline, *flags, records=None, out=None):
        folder = tmp_path_factory.mktemp("run")
        if records:
            (folder / "data.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
            data = {"path": "data.jsonl", **pipeline["data"]}
            (folder / "pipeline.yaml").write_text(json.dumps({"version": 1, "seed": 7, **pipeline, "data": data}))
            pipeline = folder / "pipeline.yaml"
        env = os.environ | {"CALLBOARD_PYTHON": sys.executable}
        out = out or folder / "out"
        subprocess.run([binary, "run", ROOT / pipeline, "--out", out, *flags], env=env, check=True, timeout=600)
        return Run(out)

    return run
