"""Runs pipelines whose policy is of any kind, the real vLLM and SGLang included."""

import dataclasses
import functools
import json
import socket
from pathlib import Path

import pytest
from pytorch.chat_models import make_tokenizer, save_model
from pytorch.conftest import ROOT, binary, head  # noqa: F401

HERE = Path(__file__).parent
CONTEXT = 1024
OFFLINE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCHDYNAMO_DISABLE": "1",
}
ON_A_CPU = {
    "sglang": (
        {"SGLANG_USE_CPU_ENGINE": "1"},
        "--device cpu --attention-backend torch_native --lora-backend torch_native --config {notes}/own.yaml",
    ),
    "vllm": (
        {"VLLM_TARGET_DEVICE": "cpu"},
        "--enforce-eager --kv-cache-memory-bytes 50000000 --gpu-memory-utilization 0.05",
    ),
}


def pytest_addoption(parser):
    parser.addoption("--policies", default="tiny-lm,hf,sglang")


def pytest_generate_tests(metafunc):
    """A test gets every kind of policy, or with `only` some."""
    kinds = metafunc.config.getoption("policies").split(",")
    for marker in metafunc.definition.iter_markers("only"):
        kinds = [kind for kind in kinds if kind in marker.args]
    metafunc.parametrize("kind", kinds)


def pytest_configure(config):
    config.addinivalue_line("markers", "only(*kinds): the policies that a test is for")
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise pytest.UsageError("engines run only where there is no network; use make test-engines")


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if isinstance(item.callspec.params["kind"], str)]


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Its heads have the one size that vLLM's kernels are built for, and some of its rows stand for no token.

    It is large enough for an engine to read the store's own copy.
    """
    sizes = {"intermediate_size": 512, "num_hidden_layers": 2, "num_key_value_heads": 1, "vocab_size": 128}
    folder, tokenizer = tmp_path_factory.mktemp("model"), make_tokenizer(end="<|im_end|>")
    return save_model(folder, tokenizer, max_position_embeddings=CONTEXT, initializer_range=0.04, **sizes)


@dataclasses.dataclass
class Outcome:
    rows: list
    metrics: list
    events: list
    notes: Path
    """It has what the engine's wrapper and the bystander have written, and the run's folder."""


def models(kind, model, notes, lora):
    if kind == "tiny-lm":
        alphabet = "".join(map(chr, range(32, 127))) + "\n"
        config = {"alphabet": alphabet, "max_prompt_tokens": 64, "max_response_tokens": 64}
        return [{"actor": "builtin:tiny-lm", "config": config}] * 3
    trained = {"model": model, "learning_rate": 3e-3} | ({"lora": {"rank": 4}} if lora else {})
    policy = {"actor": "python:callboard.hf:Policy", "config": {"model": model}}
    if kind in ON_A_CPU:
        env, flags = ON_A_CPU[kind]
        (notes / "own.yaml").write_text("max-total-tokens: 4096")
        command = [
            "sh",
            "-c",
            f'echo $$ "$@" >{notes}/started; exec "$0" "$@"',
            str(ROOT / ".tools" / kind / "bin" / kind),
        ]
        config = {"model": model, "command": command, "flags": flags.format(notes=notes).split()}
        policy = {"actor": f"builtin:{kind}", "config": config, "env": OFFLINE | env}
    return (
        policy,
        {"actor": "python:callboard.hf:Trainer", "config": trained},
        {"actor": "python:callboard.hf:Reference", "config": {"model": model}},
    )


@pytest.fixture(scope="session")
def train(head, model, tmp_path_factory):  # noqa: F811
    """Trains for four steps on what the given stages sample. The trainer and the untrained model score that too."""

    @functools.cache
    def once(kind, sampling, records, lora=False, sharded=False, kill_after=0):
        notes = tmp_path_factory.mktemp("notes")
        policy, trainer, first = models(kind, model, notes, lora)
        records, meddling = json.loads(records), {"notes": str(notes), "kill_after": kill_after}
        if kill_after:  # so that most of a call is still to come
            policy["config"]["max_requests"] = 1
        if sharded:  # so that half of the weights come from another worker
            trainer |= {"replicas": 2, "spread": True, "config": trainer["config"] | {"strategy": "fsdp"}}
        pipeline = {
            "steps": 4,
            "data": {"prompts_per_step": len(records), "samples_per_prompt": 2},
            "models": {
                "policy": policy | {"weights_from": "trainer"},
                "trainer": trainer | {"trains": True},
                "first": first,
                "bystander": {"actor": f"python:{HERE}/bystander.py:Bystander", "config": meddling},
                "advantage": {"actor": "builtin:advantage"},
            },
            "flow": [
                *json.loads(sampling),
                {"call": "trainer.log_probs", "outputs": {"log_probs": "trainers_log_probs"}},
                {"call": "first.log_probs", "outputs": {"log_probs": "first_log_probs"}},
                {"call": "bystander.score"},
                {"call": "advantage.grpo"},
                {"call": "trainer.train"},
            ],
            "save_rows": True,
            "retries": {"infrastructure": 1},
        }
        if "agent.run" in sampling:
            pipeline["models"]["agent"] = {"actor": f"python:{HERE}/agent.py:talk"}
        run = head(pipeline, f"--workers={1 + sharded}", records=records, out=notes / "out")
        return Outcome(*map(run.lines, ("rows.jsonl", "metrics.jsonl", "events.jsonl")), notes)

    return lambda kind, sampling, records, **options: once(kind, json.dumps(sampling), json.dumps(records), **options)
