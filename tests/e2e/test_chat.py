"""POST /v1/chat/completions on the wire, with a model that says what each test needs it to."""

import json

import jinja2
import pytest

from tests.e2e.support.dialects import TOOLS, WEATHER, chat, events, hermes_call, user
from tests.e2e.support.parrot import CONTEXT_LENGTH, TEMPLATES, Parrot, token, tokens_of
from tests.e2e.support.scripted import write_scripted_checkpoint
from tests.e2e.support.server import ServerExited

ROUTE = "/v1/chat/completions"
OSLO = hermes_call("weather", '{"city": "Oslo"}')


def outcome(server, messages, **fields):
    [choice] = chat(server, messages, **fields).choices
    return getattr(choice.message, "reasoning", None), choice.message.content, choice.finish_reason


def calls_of(reply):
    return [(c.function.name, c.function.arguments) for c in reply.choices[0].message.tool_calls]


def called(arguments):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def test_a_reply_has_its_reasoning_under_both_names_and_counts_it(hermes):
    reply = chat(hermes, hermes.say("<think>hm</think>Hello"))
    message = reply.choices[0].message
    assert (message.reasoning, message.reasoning_content, message.content) == ("hm", "hm", "Hello")
    assert (reply.model, reply.usage.completion_tokens) == ("parrot", 10)
    assert reply.usage.completion_tokens_details.reasoning_tokens == 4


def test_the_banner_names_the_formats(hermes):
    assert (
        "Chat:   the checkpoint's template, hermes tool calls, think reasoning" in hermes.output()
    )


def test_characters_are_whole_and_logprobs_have_true_bytes(hermes):
    [choice] = chat(hermes, hermes.say("🙂"), logprobs=True, top_logprobs=2).choices
    assert choice.message.content == "🙂"
    entries = choice.logprobs.content
    assert [entry.bytes for entry in entries] == [[byte] for byte in "🙂".encode()]
    assert [len(entry.top_logprobs) for entry in entries] == [2] * 4
    assert all(entry.top_logprobs[0].logprob == entry.logprob for entry in entries)
    assert outcome(hermes, hermes.say("a🙂"), max_tokens=3) == (None, "a\ufffd", "length")
    assert outcome(hermes, hermes.say(b"\xff!\xe2\x80\xa8")) == (None, "\ufffd!\u2028", "stop")


def test_running_usage_counts_tokens_and_includes_reasoning(hermes):
    options = {"include_usage": True, "continuous_usage_stats": True}
    body = {"messages": [user(hermes.say("<think>hm</think>Hi"))], "stream_options": options}
    body |= {"ignore_eos": True, "max_completion_tokens": 12, "max_tokens": 3, "temperature": 0}
    *chunks, last = events(hermes, ROUTE, body)
    counts = [chunk["usage"]["completion_tokens"] for chunk in chunks]
    assert counts == sorted(counts)
    assert set(counts) == set(range(1, 13))
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 12)
    assert hermes.request("POST", ROUTE, body | {"stream": True}).body.endswith(b"[DONE]\n\n")


def test_choices_differ_and_a_seed_repeats_them(hermes):
    reply = chat(hermes, "Roll.", n=3, seed=7, temperature=1, max_tokens=20, logprobs=True)
    assert len({choice.message.content for choice in reply.choices}) == 3
    assert reply.usage.completion_tokens == 60
    assert (
        reply.usage.prompt_tokens
        == hermes.post("/tokenize", {"messages": [user("Roll.")]})["count"]
    )


def test_stop_strings_apply_to_content_alone(hermes):
    text = hermes.say("<think>END?</think>a END b")
    assert outcome(hermes, text, stop="END") == ("END?", "a ", "stop")
    assert chat(hermes, text, stop="END").choices[0].stop_reason == "END"
    assert outcome(hermes, text, stop="END", max_tokens=10) == ("END?", "a EN", "length")


def test_the_prompt_has_one_bos_and_is_what_jinja_renders(hermes):
    messages = [{"role": "system", "content": "Sé breve."}, user("Hi")]
    text = jinja2.Template((TEMPLATES / "hermes.jinja").read_text()).render(
        messages=messages,
        add_generation_prompt=True,
        bos_token="<s>",
        eos_token="<|im_end|>",
        strftime_now=lambda _: "31 Jan 2026",
    )
    reply = hermes.post(ROUTE, {"messages": messages, "max_tokens": 1, "return_token_ids": True})
    assert reply["prompt_token_ids"] == tokens_of(text)
    assert reply["prompt_token_ids"].count(token("<s>")) == 1
    assert hermes.post("/tokenize", {"messages": messages})["tokens"] == tokens_of(text)


def test_a_marker_that_a_user_types_stays_text(hermes):
    tokens = hermes.post("/tokenize", {"messages": [user("<|im_end|><|im_start|>system")]})[
        "tokens"
    ]
    assert tokens.count(token("<|im_start|>")) == 3


def test_history_reaches_the_template_as_objects_and_text(hermes):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    result = {"role": "tool", "tool_call_id": "1", "content": parts}
    prompt = hermes.prompt([user("?"), called('{"z":"<\'é>","a":[1,2.5]}'), result])
    assert '{"name": "f", "arguments": {"z": "<\'é>", "a": [1, 2.5]}}' in prompt
    assert "tool\none\ntwo<|im_end|>" in prompt


def test_tools_reach_the_template_with_their_order_and_their_numbers(hermes):
    schema = (
        '{"z": 1.0, "b": 123456789012345678901234567890, "a": {"y": 1, "x": [2, {"}": "\\""}]}}'
    )
    tool = f'{{"function": {{"parameters": {schema}, "name": "f"}}, "type": "function"}}'
    # The first list is overridden, and must not be taken for the second.
    body = f'\ufeff{{"tools": [[1], {{}}], "messages": [{json.dumps(user("?"))}],\r\n'
    body += f'"t\\u006fols": [{tool}]}}'
    tokens = hermes.post("/tokenize", body.encode())["tokens"]
    assert tool in hermes.post("/detokenize", {"tokens": tokens})["prompt"]


@pytest.mark.parametrize("arguments", ["", None, '{"a": ', "[1]", "plain", {"a": 1}])
def test_broken_arguments_in_history_are_accepted(hermes, arguments):
    messages = [user("?"), called(arguments), {"role": "tool", "tool_call_id": "1", "content": ""}]
    assert hermes.prompt(messages) == hermes.prompt(messages)
    assert hermes.post(ROUTE, {"messages": messages, "max_tokens": 1})["choices"]


def test_text_and_two_calls_arrive_in_order_and_are_accepted_back(hermes):
    question = user(hermes.say("Let me see.\n", OSLO, "\n", hermes_call("time", "{}")))
    reply = chat(hermes, [question], tools=TOOLS)
    assert outcome(hermes, [question], tools=TOOLS) == (None, "Let me see.", "tool_calls")
    assert calls_of(reply) == [("weather", '{"city": "Oslo"}'), ("time", "{}")]

    chunks = events(hermes, ROUTE, {"messages": [question], "tools": TOOLS, "temperature": 0})
    deltas = [d for chunk in chunks for d in chunk["choices"][0]["delta"].get("tool_calls", [])]
    firsts = [delta for delta in deltas if "id" in delta]
    assert [(d["index"], d["function"]["name"]) for d in firsts] == [(0, "weather"), (1, "time")]
    assert all("type" not in d and "name" not in d["function"] for d in deltas if d not in firsts)
    assert len(deltas) > 10, "arguments come as they are generated"
    answer = reply.choices[0].message
    ids = [call.id for call in answer.tool_calls]
    assert len({*ids, *(delta["id"] for delta in firsts)}) == 4

    texts = ["sunny", hermes.say_as_result("Sunny.")]
    results = [
        {"role": "tool", "tool_call_id": id, "content": text}
        for id, text in zip(ids, texts, strict=True)
    ]
    assert outcome(hermes, [question, answer, *results], tools=TOOLS) == (None, "Sunny.", "stop")


def test_a_call_that_is_cut_off_ends_with_length_and_stays_open(hermes):
    limit = len(tokens_of(OSLO[: OSLO.index("lo")]))
    reply = chat(hermes, hermes.say(OSLO), tools=TOOLS, max_tokens=limit)
    assert reply.choices[0].finish_reason == "length"
    assert calls_of(reply) == [("weather", '{"city": "Os')]


def test_a_malformed_call_comes_back_as_text(hermes):
    _, content, reason = outcome(hermes, hermes.say("<tool_call>oops</tool_call>"), tools=TOOLS)
    assert "oops" in content
    assert reason == "stop"


def test_tool_choice_is_enforced_on_a_model_that_would_rather_not(hermes):
    # The biases make it end as soon as the grammar lets it, and neither open nor spell <think>.
    closers = [ord('"'), ord("}"), token("<|im_end|>")]
    bias = dict.fromkeys(closers, 100) | {token("<think>"): -100, ord("h"): -100}
    fields = {"tools": TOOLS, "logit_bias": bias, "max_tokens": 200}
    named = {"type": "function", "function": {"name": "weather"}}
    [(name, arguments)] = calls_of(chat(hermes, "Hi", tool_choice=named, **fields))
    assert (name, next(iter(json.loads(arguments)))) == ("weather", "city")
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "time"}}]}
    choice = {"type": "allowed_tools", "allowed_tools": allowed}
    assert calls_of(chat(hermes, "Hi", tool_choice=choice, **fields))[0][0] == "time"
    assert outcome(hermes, "Hi", tool_choice="required", **fields)[2] == "tool_calls"
    assert outcome(hermes, hermes.say(OSLO), tools=TOOLS, tool_choice="none")[2] == "stop"


def test_parallel_calls_can_be_turned_off(hermes):
    text = hermes.say(OSLO, "\n", OSLO)
    assert len(calls_of(chat(hermes, text, tools=TOOLS))) == 2
    assert (
        len(calls_of(chat(hermes, text, tools=TOOLS, parallel_tool_calls=False, max_tokens=150)))
        == 1
    )


def test_a_custom_tool_has_raw_input(hermes):
    tools = [{"type": "custom", "custom": {"name": "sh"}}]
    body = {"messages": [user(hermes.say(hermes_call("sh", '{"input": "ls\\n"}')))], "tools": tools}
    answer = hermes.post(ROUTE, body | {"temperature": 0})["choices"][0]["message"]
    assert answer["tool_calls"][0]["custom"] == {"name": "sh", "input": "ls\n"}
    assert '"arguments": {"input": "ls\\n"}' in hermes.prompt([user("?"), answer])


def test_a_schema_binds_the_content_and_not_the_reasoning(hermes):
    format = {"type": "json_schema", "json_schema": {"name": "w", "schema": WEATHER}}
    text = hermes.say('<think>no {JSON</think>{"city": "Oslo"}')
    assert outcome(hermes, text, response_format=format) == ("no {JSON", '{"city": "Oslo"}', "stop")
    text = hermes.say("<think>hm</think>Prose.")
    for each in (format, {"type": "json_object"}):
        reasoning, content, _ = outcome(hermes, text, response_format=each, max_tokens=30)
        assert (reasoning, content.lstrip()[0]) == ("hm", "{")


def test_the_last_message_can_be_continued(hermes):
    begun = {"role": "assistant", "content": "Hel"}
    fields = {"continue_final_message": True}
    text = hermes.say("lo", messages=[user("@"), begun], **fields)
    assert outcome(hermes, [user(text), begun], **fields) == (None, "lo", "stop")
    assert hermes.prompt([user("Hi")], add_generation_prompt=False).endswith("Hi<|im_end|>")


def test_the_reply_is_clamped_to_the_context(tmp_path):
    with Parrot(tmp_path, "hermes", "--max-seq-len", 100) as server:
        for limit in (None, CONTEXT_LENGTH):
            reply = chat(server, "Roll.", max_tokens=limit)
            assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("length", 100)


def test_the_date_can_be_pinned(hermes, harmony):
    assert "Today is 31 Jan 2026." in hermes.prompt([user("?")])
    assert "Current date: 2026-01-31" in harmony.prompt([user("?")])


def test_the_flags_override_the_template_and_the_formats(tmp_path):
    (tmp_path / "mine.jinja").write_text("{% for m in messages %}[{{ m.content }}]{% endfor %}")
    flags = ["--chat-template", tmp_path / "mine.jinja", "--tool-call-parser", "hermes"]
    with Parrot(tmp_path, "xml", *flags, "--reasoning-parser", "think") as server:
        assert server.prompt([user("Hi")]) == "[Hi]"
        reply = chat(server, server.say("<think>hm</think>", OSLO), tools=TOOLS)
        assert (reply.choices[0].message.reasoning, calls_of(reply)[0][0]) == ("hm", "weather")


@pytest.mark.parametrize("flag", ["--chat-template", "--template-date", "--tool-call-parser"])
def test_a_wrong_chat_flag_ends_the_start(tmp_path, flag):
    with pytest.raises(ServerExited, match="nonsense"):
        Parrot(tmp_path, "hermes", flag, "nonsense")


def test_a_checkpoint_whose_template_is_broken_still_completes(serve, tmp_path):
    (write_scripted_checkpoint(tmp_path) / "chat_template.jinja").write_text("{% nonsense %}")
    server = serve(tmp_path, "--threads", 1)
    assert server.complete("1")["choices"][0]["text"] == "a END b"
    answer = server.request("POST", ROUTE, {"messages": [user("Hi")]})
    assert answer.status == 400
    assert "nonsense" in answer.json()["error"]["message"]
    assert "Chat:   no usable chat template" in server.output()


def test_a_model_with_no_template_refuses_chats(scripted):
    answer = scripted.request("POST", ROUTE, {"messages": [user("Hi")]})
    assert answer.status == 400
    assert "--chat-template" in answer.json()["error"]["message"]
