"""An agent that goes on with a conversation, overfills the context, and then asks for a completion."""

import json
import urllib.error
import urllib.request
from typing import Any, NamedTuple

import pytest

TOOL = {"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": {"type": "object"}}}


class Seen(NamedTuple):
    refusal: str
    completion: str


def talk(prompt: Any, base_url: str, api_key: str) -> Seen:
    def ask(route, **fields):
        headers = {"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"}
        request = urllib.request.Request(base_url + route, json.dumps({"model": "any"} | fields).encode(), headers)
        with urllib.request.urlopen(request) as answer:
            return json.load(answer)["choices"][0]

    messages = list(prompt)
    for most in (3, 99):
        reply = ask("/chat/completions", messages=messages, tools=[TOOL], max_tokens=most)["message"]
        messages += [reply, {"role": "tool", "tool_call_id": "1", "content": "2"}]
    with pytest.raises(urllib.error.HTTPError) as refusal:
        ask("/completions", prompt="a" * 1100)
    ended = ask("/completions", prompt="Once", stop=list("abcdefghijklm"))
    return Seen(json.load(refusal.value)["error"]["code"], ended["text"])
