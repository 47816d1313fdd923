"""hf.Policy answers agents' requests in shared passes, with the tokens and probabilities that a trainer finds."""

import asyncio
import json

import numpy as np
import pytest
import transformers
from chat_models import assistant, make_tokenizer, one_row, save_model, user
from conftest import ROOT
from families import FAMILIES, byte_level, exported, reload, save, save_family
from oracle import plain_log_probs
from test_passes import PADDED, watch_passes

import callboard
from callboard import hf, testing
from callboard._loop import event_loop
from callboard.hf._settings import SamplingArgs

TEMPLATE = str(ROOT / "configs/hf/tools.jinja")
PROPERTIES = {"a": {"type": "integer", "description": "?"}, "b": {"type": "string", "description": "?"}}
FUNCTION = {"name": "add", "description": "Adds.", "parameters": {"type": "object", "properties": PROPERTIES}}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = '<tool_call>{"name": "add", "arguments": {"a": 1, "b": "2"}}</tool_call>'
CALLS = [{"name": "add", "arguments": '{"a": 1, "b": "2"}'}]


async def ask(policy, request, earlier=(), seed=0, **args):
    with testing.context(1, seed=seed):
        work = asyncio.ensure_future(policy.respond([request], [np.int32(earlier)], args=SamplingArgs(**args)))
    return {name: column[0] for name, column in (await work)._asdict().items()}


def together(*work):
    async def gather():
        return await asyncio.gather(*work)

    return event_loop().run_until_complete(gather())


async def episode(policy, seed, question, turns=3, **args):
    messages, earlier, answers = [user(question)], (), []
    for turn in range(turns):
        request = {"messages": messages, "continues": 2 * turn, "max_new_tokens": 1 + (5 * seed + 3 * turn) % 11}
        answers.append(await ask(policy, request, earlier, 10 * seed + turn, **args))
        earlier = np.concatenate([answers[-1]["prompt_tokens"], answers[-1]["response_tokens"]])
        messages = [*messages, assistant(answers[-1]["reply"]["content"]), user("go on" * (1 + seed % 3))]
    return answers


def chatty(folder, family="llama", **settings):
    model = save_family(folder, family, byte_level, max_position_embeddings=512, **settings)
    return model, testing.build(hf.Policy, {"model": model, "chat_template": TEMPLATE})


def assert_as_scored(plain, answers):
    for it in answers:
        wanted = plain_log_probs(plain, it["prompt_tokens"].tolist(), it["response_tokens"].tolist())
        assert it["log_probs"] == pytest.approx(wanted.tolist(), abs=2e-3)


def tokens_of(episodes):
    return [[it["response_tokens"].tolist() for it in answers] for answers in episodes]


@pytest.mark.parametrize("family", [*FAMILIES, "bloom"])
def test_episodes_that_share_passes_have_the_probabilities_of_rows_alone(family, tmp_path):
    model, policy = chatty(tmp_path, family)
    questions = ["a", "a", "the cat sat on the mat", "the cat sat", "hello there, and then the dog " * 3]
    episodes = together(*(episode(policy, seed, it) for seed, it in enumerate(questions)))
    for first, second, _ in episodes:
        earlier = [*first["prompt_tokens"], *first["response_tokens"]]
        assert second["prompt_tokens"][: len(earlier)].tolist() == earlier
    assert_as_scored(reload(model), [it for answers in episodes for it in answers])
    assert bool(policy._answerer._kept) == (family not in {*PADDED, "bloom"})


def test_only_new_tokens_are_computed_and_in_few_passes(tmp_path):
    _, policy = chatty(tmp_path)
    shapes, rules = watch_passes(policy), "Mind these rules. " * 5

    async def late(seed):
        await asyncio.sleep(0.005 * (seed % 4))
        return await episode(policy, seed, f"question {seed // 4}", system_prompt=rules)

    episodes = together(*map(late, range(8)))
    sampled = sum(len(it["response_tokens"]) for answers in episodes for it in answers)
    whole = sum(len(answers[-1]["prompt_tokens"]) + len(answers[-1]["response_tokens"]) for answers in episodes)
    assert sum(rows * width for rows, width in shapes) < whole - 4 * len(rules)
    assert len(shapes) < sampled
    assert tokens_of(episodes) == tokens_of(together(late(seed))[0] for seed in range(8))


def test_what_is_kept_has_a_bound_and_goes_with_the_weights(tmp_path):
    model, policy = chatty(tmp_path / "one")
    episodes = together(*(episode(policy, seed, f"{seed} cats", micro_batch_tokens=400) for seed in range(6)))
    assert_as_scored(reload(model), [it for answers in episodes for it in answers])
    assert 200 < policy._answerer._kept.tokens <= 400

    other = save_family(tmp_path / "other", "llama", seed=1)
    weights = exported(testing.build(hf.Trainer, {"model": other}))
    with testing.context():
        policy._receiver.take(weights.items())
        policy._follow_receiver()
    assert_as_scored(reload(other), together(episode(policy, 5, "5 cats"))[0])
    with testing.context():
        policy.offload(["cache"])
    assert policy._answerer._kept.tokens == 0


def test_a_deterministic_run_gives_the_same_bits_in_any_company(tmp_path):
    _, policy = chatty(tmp_path)
    with testing.context() as call:
        call._worker.identity.deterministic = True
        policy._forget()
    crowd = together(*(episode(policy, seed, "the cat " * (1 + seed // 2)) for seed in range(4)))
    (alone,) = together(episode(policy, 3, "the cat " * 2))
    assert [it["log_probs"].tobytes() for it in alone] == [it["log_probs"].tobytes() for it in crowd[3]]


def test_requests_are_sampled_with_their_own_args(tmp_path):
    _, policy = chatty(tmp_path)
    settings = [{"temperature": 0}, {"temperature": 1.5}, {"top_k": 2}, {"temperature": 1.5}]
    mixed = together(*(episode(policy, seed, "a", **args) for seed, args in enumerate(settings)))
    assert tokens_of(mixed) == tokens_of(together(episode(policy, i, "a", **it))[0] for i, it in enumerate(settings))


def test_a_cancelled_request_leaves_the_batch_and_the_others_go_on(tmp_path):
    model, policy = chatty(tmp_path)
    policy._sampler.ends, shapes = [], watch_passes(policy)

    async def cancel_one():
        tasks = [asyncio.ensure_future(ask(policy, {"prompt": it}, max_new_tokens=40)) for it in "ab"]
        while not shapes:
            await asyncio.sleep(0)
        tasks[0].cancel()
        return await tasks[1]

    assert_as_scored(reload(model), together(cancel_one()))
    assert (shapes[0][0], shapes[-1][0], len(shapes)) == (2, 1, 40)
    assert not policy._answerer._requests


def test_a_pass_that_fails_fails_its_requests_and_no_later_ones(tmp_path):
    _, policy = chatty(tmp_path)
    with testing.context():
        policy.offload(["weights"])
    with pytest.raises(RuntimeError, match="offloaded"):
        together(ask(policy, {"prompt": "a"}))
    with testing.context():
        policy.onload(["weights"])
    assert len(together(ask(policy, {"prompt": "a"}, max_new_tokens=1))[0]["response_tokens"]) == 1


def test_the_end_of_the_context_cuts_a_reply_and_then_refuses(tmp_path):
    model = save_model(tmp_path, make_tokenizer(), says="abcdef", max_position_embeddings=12)
    policy = testing.build(hf.Policy, {"model": model})
    replies = [one_row(policy, "respond", request={"prompt": "x" * count})["reply"] for count in (4, 8, 11)]
    assert [(it["written"], it["ending"]) for it in replies] == [("abcdef", "end"), ("abc", "length"), ("", "full")]
    assert "limit is 12" in replies[2]["content"]


def saying(folder, template, *pieces, **config):
    """Returns a policy that writes these pieces, each as one token."""
    tokenizer = make_tokenizer(template, end="<|im_end|>")
    tokenizer.add_tokens(list(pieces))
    return testing.build(hf.Policy, {"model": save_model(folder, tokenizer, says=pieces)} | config)


def said(policy, args=None, **request):
    reply = one_row(policy, "respond", args, request={"messages": [user("?")], "tools": TOOLS} | request)["reply"]
    return {key: value for key, value in reply.items() if value and key != "written"}


@pytest.mark.parametrize(
    ("template", "call"),
    [
        ("qwen2_5", CALL),
        (
            "qwen3_coder",
            "<tool_call>\n<function=add>\n<parameter=a>\n1\n</parameter>\n<parameter=b>\n2\n</parameter>\n"
            "</function>\n</tool_call>",
        ),
        (
            "glm4moe",
            "<tool_call>add\n<arg_key>a</arg_key><arg_value>1</arg_value>"
            "<arg_key>b</arg_key><arg_value>2</arg_value></tool_call>",
        ),
        ("llama3_1", '{"name": "add", "parameters": {"a": 1, "b": "2"}}'),
        ("mistral_medium_3_5", '[TOOL_CALLS]add[ARGS]{"a": 1, "b": "2"}'),
    ],
)
def test_calls_are_read_in_the_form_that_the_template_writes(template, call, tmp_path):
    policy = saying(tmp_path, template, call)
    policy._sampler.ends += policy._network.tokenizer.convert_tokens_to_ids(["</s>", "<|eot_id|>"])
    assert said(policy) == {"tool_calls": CALLS, "ending": "end"}
    assert said(policy, no_calls=True) == said(policy, tools=[]) == {"content": call, "ending": "end"}


@pytest.mark.parametrize(
    ("template", "pieces", "wanted"),
    [
        (
            "qwen3",
            ["<think>", "\nhm\n", "</think>", "\n\nSo:\n", CALL, "\n" + CALL],
            {"reasoning": "hm", "content": "So:", "tool_calls": CALLS * 2},
        ),
        ("qwen3_thinking_2507", ["hm\n", "</think>", "\n\nSo."], {"reasoning": "hm", "content": "So."}),
        ("qwen2_5", [" <think>hm</think> So. "], {"content": " <think>hm</think> So. "}),
        *(
            ("qwen2_5", [text], {"content": text})
            for inside in ('{"name": "add"', "[1]", '{"name": 1}', '{"name": "add", "arguments": {"a": NaN}}')
            for text in [f"{CALL}<tool_call>{inside}</tool_call>"]
        ),
    ],
)
def test_reasoning_and_calls_leave_the_content_unless_malformed(template, pieces, wanted, tmp_path):
    assert said(saying(tmp_path, template, *pieces)) == wanted | {"ending": "end"}


def test_stop_texts_limits_and_a_reply_that_is_begun(tmp_path):
    policy = saying(tmp_path, "qwen2_5", "one ", CALL, " two")
    assert said(policy, stop=["ne", ""]) == {"content": "o", "ending": "stop"}
    assert said(policy, {"stop": ["</tool_call>"]}) == {"content": "one", "tool_calls": CALLS, "ending": "stop"}
    assert said(policy, {"max_new_tokens": 2}, max_new_tokens=9) == {"content": f"one {CALL}", "ending": "length"}
    assert said(policy, messages=[user("?"), assistant("zero ")], max_new_tokens=1)["content"] == "one "
    out = one_row(policy, "respond", {"chat": True}, request={"prompt": "hi"})
    assert (out["reply"]["content"], len(out["prompt_tokens"])) == (f"one {CALL} two", 3)

    policy = saying(tmp_path / "begun", "qwen2_5", CALL[30:])
    assert said(policy, messages=[user("?"), assistant(CALL[:30])]) == {"tool_calls": CALLS, "ending": "end"}


def test_a_form_of_call_that_is_not_known_is_refused_unless_the_tokenizer_knows_it(tmp_path):
    template = (ROOT / TEMPLATE).read_text().replace("tool_call>", "do>")
    policy = saying(tmp_path, template, "So.", CALL.replace("tool_call>", "do>"))
    with pytest.raises(callboard.InvalidError, match="add a response_template"):
        said(policy)

    calls = {
        "open": "<do>",
        "close": "</do>",
        "content": "json",
        "repeats": True,
        "transform": {"function": "{content}"},
    }
    own = {"start_anchor": "assistant\n", "fields": {"tool_calls": calls, "content": {"close": "<|im_end|>"}}}
    settings = tmp_path / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"response_template": own}))
    policy = testing.build(hf.Policy, {"model": str(tmp_path)})
    assert said(policy) == {"content": "So.", "tool_calls": CALLS, "ending": "end"}


@pytest.mark.parametrize("template", [None, "qwen2_5"])
def test_a_result_follows_the_sampled_call_as_the_template_has_it(template, tmp_path):
    written = CALL.replace('"a": 1', '"a":1')
    policy = saying(tmp_path, template, written, chat_template=None if template else TEMPLATE)
    first = one_row(policy, "respond", request={"messages": [user("?")], "tools": TOOLS})
    call = {"id": "c1", "type": "function", "function": first["reply"]["tool_calls"][0]}
    result = {"role": "tool", "tool_call_id": "c1", "content": "3"}
    request = {"messages": [user("?"), assistant("") | {"tool_calls": [call]}, result], "tools": TOOLS}
    earlier = first["prompt_tokens"] + first["response_tokens"]
    kept = one_row(policy, "respond", request=request | {"continues": 2}, earlier_tokens=np.int32(earlier))
    anew = one_row(policy, "respond", request=request)
    kept_text, anew_text = (policy._network.tokenizer.decode(it["prompt_tokens"]) for it in (kept, anew))
    assert kept["prompt_tokens"][: len(earlier)] == earlier
    assert kept_text.split(written)[1] == anew_text.rpartition("</tool_call>")[2]


def test_a_chat_template_from_a_file_is_saved_with_the_model(tmp_path):
    model = save_model(tmp_path / "base", make_tokenizer("smollm2"))
    result = save(testing.build(hf.Trainer, {"model": model, "chat_template": TEMPLATE}), tmp_path / "result")
    assert transformers.AutoTokenizer.from_pretrained(result).chat_template == (ROOT / TEMPLATE).read_text()
    with pytest.raises(callboard.InvalidError, match="give the model a chat_template"):
        said(testing.build(hf.Policy, {"model": model}))
    with pytest.raises(callboard.InvalidError, match=r"chat_template 'absent\.jinja' cannot be read"):
        testing.build(hf.Policy, {"model": model, "chat_template": "absent.jinja"})
    (tmp_path / "broken.jinja").write_text("a\n{% if %}")
    with pytest.raises(callboard.InvalidError, match="line 2"):
        said(testing.build(hf.Policy, {"model": model, "chat_template": str(tmp_path / "broken.jinja")}))
