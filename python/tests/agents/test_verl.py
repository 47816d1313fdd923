"""Tools on verl's own BaseTool."""

import importlib.util
import sys
import types

import pytest

import callboard
from callboard import testing
from callboard.agents import ToolAgent
from callboard.testing import ToolCall

TOOLS = """
from verl.tools.base_tool import BaseTool
from verl.tools.schemas import OpenAIFunctionToolSchema, ToolResponse

class Check(BaseTool):
    truths = {}

    async def create(self, instance_id=None, **kwargs):
        instance_id, response = await super().create(instance_id)
        self.truths[instance_id] = kwargs["create_kwargs"]["ground_truth"]
        return instance_id, response

    async def execute(self, instance_id, parameters, **kwargs):
        is_right = parameters["answer"] == self.truths[instance_id]
        return ToolResponse(text=f"{self.config['prefix']}{is_right}"), 1.0 if is_right else -0.25, {}

    async def release(self, instance_id, **kwargs):
        del self.truths[instance_id]

class Draw(BaseTool):
    def get_openai_tool_schema(self):
        return OpenAIFunctionToolSchema(type="function", function={"name": "draw", "description": "Draws."})

    async def execute(self, instance_id, parameters, **kwargs):
        return ToolResponse(image=[1]), 0, {}
"""
CONFIG = """
tools:
  - class_name: my_verl_tools.Check
    config: {type: native, prefix: "${oc.env:PREFIX}"}
    tool_schema:
      type: function
      function:
        name: check
        description: Checks an answer.
        parameters: {type: object, properties: {answer: {type: string}}, required: [answer]}
"""


@pytest.fixture(autouse=True)
def project(monkeypatch, tmp_path):
    """verl's packages import Ray and torch as they open, which its tools do not need."""
    (root,) = importlib.util.find_spec("verl").submodule_search_locations
    for name, path in (("verl", root), ("verl.utils", f"{root}/utils"), ("ray", "")):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
        sys.modules[name].__path__ = [path]
    monkeypatch.setenv("PREFIX", "It is ")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_verl_tools.py").write_text(TOOLS)
    (tmp_path / "tools.yaml").write_text(CONFIG)


def test_the_tools_of_a_config_file():
    row = {"prompt": "2+2", "extra_info": {"tools_kwargs": {"check": {"create_kwargs": {"ground_truth": "4"}}}}}
    replies = [*(ToolCall("check", each) for each in ({"answer": "5"}, {}, {"answer": "4"})), "4"]
    episode = testing.episode(ToolAgent, row, replies, {"tools": "tools.yaml"})
    results = [message["content"] for message in episode.messages if message["role"] == "tool"]
    assert results == ["It is False", "{'error': \"'answer'\"}", "It is True"]
    assert episode.requests[0]["tools"][0]["function"]["parameters"]["required"] == ["answer"]
    assert (episode.outputs["tool_reward"], "reward" in episode.outputs) == (0.75, False)
    assert sys.modules["my_verl_tools"].Check.truths == {}


def test_a_class_with_a_schema_of_its_own_and_an_image():
    with pytest.raises(callboard.InvalidError, match="the tool draw returned an image"):
        testing.episode(ToolAgent, {"prompt": "Draw."}, [ToolCall("draw")], {"tools": "my_verl_tools:Draw"})
