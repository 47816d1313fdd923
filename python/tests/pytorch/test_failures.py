"""What the errors of torch and the hub's client count as."""

import errno
import http.server
import socket
import threading

import huggingface_hub
import pytest
import torch

import callboard
from callboard import hf, testing
from callboard._actor_pb2 import Failure
from callboard._errors import failure_of
from callboard._weights import check_finite


def code_of(work):
    with pytest.raises(Exception) as raised:
        work()
    return failure_of(raised.value, Failure.CODE_USER).code


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Points the hub's client at a port of this process, and returns a function that loads a model from there."""

    def load(port, model="made-up/model"):
        template = f"http://127.0.0.1:{port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{port}")
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("time.sleep", lambda _: None)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        return code_of(lambda: testing.build(hf.Policy, {"model": model}))

    return load


@pytest.mark.parametrize(("status", "passes"), [(503, True), (429, True), (404, False), (401, False)])
def test_the_hub_being_away_is_no_mistake_in_the_config(hub, status, passes):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("Content-Length", "0")
            if not passes:
                self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        code = hub(server.server_port)
        server.shutdown()
    assert code == (Failure.CODE_UNAVAILABLE if passes else Failure.CODE_INVALID)


def test_a_hub_that_refuses_connections_is_away(hub, tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"base_model_name_or_path": "made-up/model"}')
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert hub(closed.getsockname()[1]) == Failure.CODE_UNAVAILABLE
        assert hub(closed.getsockname()[1], str(tmp_path)) == Failure.CODE_UNAVAILABLE


def test_a_checkpoint_on_storage_that_is_away_is_not_called_unfit(llama, tmp_path, monkeypatch):
    trainer, checkpoint = testing.build(hf.Trainer, {"model": llama}), callboard.Checkpoint(str(tmp_path))
    with testing.context():
        assert code_of(lambda: trainer.load(checkpoint)) == Failure.CODE_INVALID
        trainer.save(checkpoint)

        def stale(*_, **__):
            raise OSError(errno.ESTALE, "Stale file handle")

        monkeypatch.setattr(torch.distributed.checkpoint.FileSystemReader, "read_data", stale)
        assert code_of(lambda: trainer.load(checkpoint)) == Failure.CODE_UNAVAILABLE


def test_running_out_of_memory_in_torch_restarts_the_process():
    assert code_of(lambda: torch.empty(1 << 60, dtype=torch.uint8)) == Failure.CODE_ACTOR_DIED


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float8_e5m2])
@pytest.mark.parametrize("value", ["nan", "inf", "-inf"])
def test_tensors_that_are_not_finite_are_named(dtype, value):
    mask = torch.full((3, 3), -torch.inf).triu(1).to(dtype)
    sound = [("mask", mask), ("ids", torch.arange(3)), ("empty", torch.zeros(0, 2))]
    check_finite(sound)
    with pytest.raises(FloatingPointError, match="'spoiled'"):
        check_finite([*sound, ("spoiled", torch.tensor([0, 1, float(value)]).to(dtype))])
