"""Agents that were written for OpenAI's API train as they are."""

import http.server
import os
import ssl
import subprocess
import sys
import threading

import framework_agent
import openai_agents
import pytest
from conftest import HERE, ROOT

from callboard import testing


def agent(name, file="openai_agents.py"):
    return {"models.agent.actor": f"python:{HERE / file}:{name}"}


def test_the_tool_example_learns(start):
    run = start("tools.yaml", {"steps": 20}).wait()
    assert run.gain() > 0.1
    assert run.series("agent/tools/peek/calls")[-1] > 48
    assert set(run.series("trainer/clip_fraction")) == {0}


def test_the_openai_example_learns_though_the_environment_names_a_proxy(start):
    assert (
        start("openai.yaml", {"steps": 14, "models.agent.env": {"http_proxy": "http://127.0.0.1:1"}}).wait().gain()
        > 0.2
    )


def test_a_plain_function_learns(start):
    assert start("openai.yaml", agent("plain") | {"steps": 14}).wait().gain() > 0.2


def test_a_later_stage_scores_what_was_streamed(start):
    flow = [
        {"call": "agent.run", "uses": "policy", "args": {"max_new_tokens": 1}},
        *({"call": call} for call in ("reward.score", "advantage.grpo", "trainer.train")),
    ]
    settings = {"steps": 14, "flow": flow, "models.reward": {"actor": "builtin:match-reward"}}
    assert start("openai.yaml", agent("streaming") | settings).wait().gain() > 0.2


def test_a_full_context_is_the_error_that_the_client_knows(start):
    run = start("openai.yaml", agent("talkative") | {"steps": 6, "data.prompts_per_step": 4}).wait()
    assert set(run.series("agent/is_full")) == {1}
    assert run.gain() > 0.1


def test_an_agent_on_a_framework_learns(start):
    settings = {"steps": 10, "data.prompts_per_step": 4, "flow.0.args.max_new_tokens": 2}
    run = start("openai.yaml", agent("solve", "framework_agent.py") | settings).wait()
    assert run.gain() > 0.1
    assert run.series("episodes/requests")[-1] > 1.5


def test_the_real_clients_accept_scripted_replies():
    row = {"prompt": "23", "answer": "3"}
    assert testing.episode(openai_agents.plain, row, ["3"]).reward == 1
    assert testing.episode(openai_agents.streaming, row, ["3"]).outputs == {"response": "3"}
    assert testing.episode(openai_agents.talkative, row, ["1", testing.Refusal()]).metrics == {"is_full": 1}
    episode = testing.episode(framework_agent.solve, row, [testing.ToolCall("submit", {"digit": "3"}), "Done."])
    assert (episode.reward, episode.messages[-2]["content"]) == (1, "?")


FETCH = """
import ssl, sys, openai
from callboard import _certificates
loads, load = [], ssl.SSLContext.load_verify_locations
ssl.SSLContext.load_verify_locations = lambda *given: loads.append(load(*given))
_certificates.load_lazily()
client = openai.OpenAI(base_url=sys.argv[1], api_key="none", max_retries=0)
assert not loads
try:
    client.models.list()
except openai.APIError as error:
    print(getattr(error, "status_code", error.__cause__), len(loads))
"""


@pytest.mark.parametrize(("trusted", "said"), [("server", "501 1"), ("other", "CERTIFICATE_VERIFY_FAILED")])
def test_certificates_are_loaded_late_and_still_checked(tmp_path, trusted, said):
    for name in ("server", "other"):
        make = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
        subprocess.run([*make.split(), "-keyout", f"{name}.key", "-out", f"{name}.pem"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        env = os.environ | {"SSL_CERT_FILE": str(tmp_path / f"{trusted}.pem"), "PYTHONPATH": str(ROOT / "python")}
        url = f"https://127.0.0.1:{server.server_port}"
        assert said in subprocess.check_output([sys.executable, "-c", FETCH, url], env=env, text=True)
