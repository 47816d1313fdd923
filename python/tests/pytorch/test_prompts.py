"""What a record becomes on its way to the model, held against TRL and against real chat templates."""

import json
import re

import datasets
import pytest
import transformers
import trl
from chat_models import TEMPLATES, assistant, make_tokenizer, one_row, save_model, template_named, user

import callboard
from callboard import hf, testing
from callboard.hf._engine._text import Text
from callboard.hf._settings import Prompting

ONE_TOKEN = {"max_new_tokens": 1}


def tide_table(port: str) -> str:
    """Gives the tides.

    Args:
        port: Where.
    """


TOOL = transformers.utils.get_json_schema(tide_table)
SYSTEM, QUESTION = {"role": "system", "content": "Be brief."}, user("When is high tide?")
RESULT = {"role": "tool", "name": "tide_table", "tool_call_id": "call00001", "content": "At noon."}


def called(arguments, content=""):
    function = {"name": "tide_table", "arguments": arguments}
    return assistant(content) | {"tool_calls": [{"type": "function", "id": "call00001", "function": function}]}


CALL = called({"port": "Hull"})
# Each has our record, our args, and TRL's settings. Those with a fourth are the plainer record that TRL needs.
SHAPES = {
    "text": ({"prompt": "Once upon"}, {}, {}),
    "text with a space and a line at its ends": ({"prompt": " Once\n"}, {}, {}),
    "text with its own start token": ({"prompt": "<s><|im_start|>user\nHi"}, {}, {}),
    "a question": ({"prompt": [QUESTION]}, {}, {}),
    "a system message": ({"prompt": [SYSTEM, QUESTION]}, {}, {}),
    "several turns": ({"prompt": [QUESTION, assistant("Where?"), user("Hull.")]}, {}, {}),
    "earlier reasoning": ({"prompt": [QUESTION, assistant("<think>\nhm\n</think>\n\nWhere?"), user("Hull.")]}, {}, {}),
    "an empty question": ({"prompt": [user("")]}, {}, {}),
    "a template's variable": (
        {"prompt": [QUESTION]},
        {"template_args": {"enable_thinking": False}},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ),
    "a call and its result": ({"prompt": [QUESTION, CALL, RESULT]}, {}, {}),
    # TRL takes its tools from the trainer, and ignores such a column.
    "tools": ({"prompt": [QUESTION], "tools": [TOOL]}, {}, {"tools": [tide_table]}),
    "tools as text": ({"prompt": [QUESTION], "tools": json.dumps([TOOL])}, {}, {"tools": [tide_table]}),
    "no tools": ({"prompt": [QUESTION], "tools": []}, {}, {}),
    "text as a question": ({"prompt": QUESTION["content"]}, {"system_prompt": "Be brief."}, {}, [SYSTEM, QUESTION]),
    # A text model's template prints the list of parts, or nothing.
    "parts": ({"prompt": [user([{"type": "text", "text": QUESTION["content"]}])]}, {}, {}, [QUESTION]),
    # Llama's template takes any message with the key tool_calls for a call.
    "nulls": ({"prompt": [QUESTION | {"tool_calls": None, "name": None}]}, {}, {}, [QUESTION]),
    # Templates quote such arguments once more, or print the content as None.
    "a call as OpenAI has it": (
        {"prompt": [QUESTION, called('{"port": "Hull"}', None), RESULT]},
        {},
        {},
        [QUESTION, CALL, RESULT],
    ),
    "ShareGPT": ({"prompt": [{"from": "human", "value": QUESTION["content"]}]}, {}, {}, [QUESTION]),
}


@pytest.fixture(scope="module", params=[("qwen3", False), ("llama3_1", True)], ids=["qwen", "llama"])
def folder(request, tmp_path_factory):
    template, pieces = request.param
    return save_model(tmp_path_factory.mktemp(template), make_tokenizer(template, pieces=pieces))


@pytest.fixture(scope="module")
def policy(folder):
    return testing.build(hf.Policy, {"model": folder})


def trl_tokens(folder, prompt, tmp_path, tools=None, **settings):
    """Returns what GRPOTrainer gives its model to go on from."""
    config = trl.GRPOConfig(str(tmp_path), use_cpu=True, bf16=False, report_to=[], **settings)
    data = datasets.Dataset.from_list([{"prompt": "a"}])
    trainer = trl.GRPOTrainer(folder, lambda completions, **_: [0.0] * len(completions), config, data)
    trainer.tools = tools or []  # its constructor would also want to parse the calls
    return list(trainer._tokenize_prompts([prompt])[0][0])


@pytest.mark.parametrize("shape", SHAPES)
def test_prompt_tokens_are_those_of_trl(folder, policy, shape, tmp_path):
    record, args, settings, *plainer = SHAPES[shape]
    ours = one_row(policy, "generate", args | ONE_TOKEN, **record)["prompt_tokens"]
    assert ours == trl_tokens(folder, (*plainer, record["prompt"])[0], tmp_path, **settings)


def test_a_last_assistant_message_is_continued(folder, policy, tmp_path):
    # TRL closes that message and opens another, so the model would answer twice.
    decode, prompt = transformers.AutoTokenizer.from_pretrained(folder).decode, [QUESTION, assistant("It is at")]
    assert decode(one_row(policy, "generate", ONE_TOKEN, prompt=prompt)["prompt_tokens"]).endswith("It is at")
    assert not decode(trl_tokens(folder, prompt, tmp_path)).endswith("It is at")
    unbegun = one_row(policy, "generate", ONE_TOKEN, prompt=[QUESTION, assistant("")])["prompt_tokens"]
    assert unbegun == trl_tokens(folder, [QUESTION], tmp_path)


def test_templated_text_gets_neither_a_second_template_nor_a_second_start(folder, policy):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text = tokenizer.apply_chat_template([QUESTION], tokenize=False, add_generation_prompt=True)
    plain = one_row(policy, "generate", ONE_TOKEN, prompt=text)["prompt_tokens"]
    assert plain.count(tokenizer.bos_token_id) == 1
    assert one_row(policy, "generate", ONE_TOKEN | {"chat": True}, prompt=text)["prompt_tokens"] == plain
    assert one_row(policy, "generate", ONE_TOKEN, prompt=[user(text)])["prompt_tokens"] == plain
    assert one_row(policy, "generate", ONE_TOKEN, prompt=[user("<s>Hi")])["prompt_tokens"].count(1) <= 1
    with pytest.raises(callboard.InvalidError, match="no place for system_prompt"):
        one_row(policy, "generate", {"system_prompt": "Be brief."}, prompt=text)


def test_a_prompt_never_ends_with_the_tokenizers_end_token():
    # TRL leaves it there, after which a model starts another text.
    tokenizer = make_tokenizer(around="<s> $A </s>")
    assert tokenizer.decode(Text(tokenizer).prompt("Once", None, Prompting())) == "<s>Once"


@pytest.mark.parametrize(
    ("template", "prompt", "tools", "message"),
    [
        ("qwen3", [user([{"type": "image"}])], None, 'the type "image"'),
        ("qwen3", [QUESTION, CALL], None, "ends with a call of 'tide_table'"),
        ("qwen3", "Ask the tide_table.", [TOOL], "a plain prompt has no place for tools"),
        ("qwen3", [{"role": "User", "content": "Hi"}], None, 'leaves out a message in the role "User"'),
        ("smollm2", [user("Ask the tide_table.")], [TOOL], "chat template has no place for tools"),
        ("smollm2", [QUESTION, CALL, RESULT], None, "leaves out tool_calls"),
        ("gemma", [SYSTEM, QUESTION], None, "refuses the messages of system, user.*System role not supported"),
        (None, [QUESTION], None, "has no chat template"),
    ],
)
def test_what_the_model_would_not_see_is_refused(template, prompt, tools, message):
    with pytest.raises(callboard.InvalidError, match=message):
        Text(make_tokenizer(template)).prompt(prompt, tools, Prompting())


@pytest.mark.parametrize("template", ["deepseekv3", "idefics2"])
def test_templated_text_is_known_by_its_end_where_no_tag_opens_it(template):
    text, args = Text(make_tokenizer(template, around="$A")), Prompting(chat=True)
    text._tokenizer.add_tokens(sorted(set(re.findall(r"[^\x00-\x7f]", template_named(template)))))
    tokens = text.prompt([SYSTEM, QUESTION], None, args)
    assert text.prompt(text.written(tokens, ()), None, args) == tokens


def test_a_stage_may_say_itself_whether_a_message_is_continued():
    text, prompt = Text(make_tokenizer()), [QUESTION, assistant("It is")]
    continued, closed = (
        text.written(text.prompt(prompt, None, Prompting(template_args={"continue_final_message": choice})), ())
        for choice in (True, False)
    )
    assert continued.endswith("It is") and closed.endswith("It is<|im_end|>\n<|im_start|>assistant\n")


@pytest.mark.parametrize("name", sorted(file.stem for file in TEMPLATES.glob("*.jinja") if "training" not in file.stem))
def test_a_real_template_shows_the_question_and_goes_on_after_an_action(name):
    tokenizer = make_tokenizer(name)
    tokenizer.add_tokens(sorted(set(re.findall(r"[^\x00-\x7f]", template_named(name)))))
    text, args = Text(tokenizer), Prompting()
    try:
        assert "tide_table" in text.written(text.prompt([QUESTION], [TOOL], args), ())
    except callboard.InvalidError as error:
        assert "no place for tools" in str(error) and not name.startswith(("qwen3", "llama3_2", "gptoss", "glm"))
    assert QUESTION["content"] in text.written(text.prompt([QUESTION], None, args), ())
    between = text.written(text.observation([QUESTION], "Try again.", None, args, ()), ())
    assert "Try again." in between and "CALLBOARD" not in between
    try:
        between = text.written(text.observation([QUESTION], [RESULT], None, args, ()), ())
    except callboard.InvalidError:
        assert "tool_calls" not in template_named(name) or name.startswith(("olmo3_think", "cohere", "mistral_v2"))
    else:
        assert "At noon." in between and "CALLBOARD" not in between and not re.match(r"[^<]*\|>", between)


@pytest.mark.parametrize("template", ["qwen3", "qwen3_5_think", "deepseek_r1_distill"])
def test_reasoning_that_is_begun_is_opened_once_and_not_closed(template):
    text = Text(make_tokenizer(template))
    prompt = text.written(text.prompt([QUESTION, assistant("<think>\nSo")], None, Prompting()), ())
    assert prompt.endswith("<think>\nSo") and prompt.count("think>") == 1


@pytest.mark.parametrize("template", ["deepseekv3", "deepseek_r1_distill"])
def test_a_template_that_takes_arguments_as_text_gets_them_so(template):
    text = Text(make_tokenizer(template))
    assert '{"port": "Hull"}' in text.written(text.prompt([QUESTION, CALL, RESULT], None, Prompting()), ())


@pytest.mark.parametrize(
    ("template", "end", "between"),
    [
        (
            "qwen3",
            "<|im_end|>",
            "<|im_end|>\n<|im_start|>user\n<tool_response>\nAt noon.\n</tool_response><|im_end|>\n",
        ),
        ("llama3_1", "<|eot_id|>", '<|eot_id|><|start_header_id|>ipython<|end_header_id|>\n\n"At noon."<|eot_id|>'),
        ("mistral_nemo", "</s>", '</s>[TOOL_RESULTS]{"content": At noon., "call_id": "call00000"}[/TOOL_RESULTS]'),
        ("gptoss", "<|call|>", "<|call|><|start|>functions.tide_table to=assistant<|channel|>commentary<|message|>"),
        ("glm4moe", "</s>", "<|observation|>\n<tool_response>\nAt noon.\n</tool_response><|assistant|>"),
    ],
)
def test_a_tools_result_follows_the_call_as_the_model_wrote_it(template, end, between):
    tokenizer = make_tokenizer(template, end=end)
    text, result = Text(tokenizer), {"role": "tool", "name": "tide_table", "content": "At noon."}
    tokens = text.observation([QUESTION], [result], None, Prompting(), [tokenizer.eos_token_id])
    assert text.written(tokens, ()).startswith(between)
