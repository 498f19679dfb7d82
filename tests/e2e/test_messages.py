"""POST /v1/messages, as the anthropic SDK and Claude Code use it."""

import itertools
import json

import pytest

from tests.e2e.support.dialects import WEATHER, anthropic_client, events, hermes_call, message, user
from tests.e2e.support.parrot import tokens_of

ROUTE = "/v1/messages"
TOOLS = [{"name": "weather", "input_schema": WEATHER}]
OSLO = hermes_call("weather", '{"city": "Oslo"}')
WHOLE_TURN = "<think>hm</think>Wait." + OSLO


def count(server, messages, **fields):
    api = anthropic_client(server).messages
    return api.count_tokens(model="any", messages=messages, **fields).input_tokens


def usage_of(server, messages, **fields):
    return server.post(ROUTE, {"messages": messages, "max_tokens": 1, **fields})["usage"]


def test_blocks_open_fill_and_close_one_at_a_time(hermes):
    body = {"messages": [user(hermes.say(WHOLE_TURN))], "tools": TOOLS, "temperature": 0}
    stream = events(hermes, ROUTE, body)
    steps = ((e.get("delta", {}).get("type", e["type"]), e.get("index")) for e in stream)
    start, stop = "content_block_start", "content_block_stop"
    assert [step for step, _ in itertools.groupby(steps)] == [
        ("message_start", None),
        *((kind, 0) for kind in (start, "thinking_delta", "signature_delta", stop)),
        *((kind, 1) for kind in (start, "text_delta", stop)),
        *((kind, 2) for kind in (start, "input_json_delta", stop)),
        ("message_delta", None),
        ("message_stop", None),
    ]
    assert stream[-2]["delta"]["stop_reason"] == "tool_use"
    assert stream[-2]["usage"]["output_tokens"] == len(tokens_of(WHOLE_TURN)) + 1


def test_a_tool_loop_takes_back_what_it_was_given_and_reuses_it(hermes):
    question = user(hermes.say(WHOLE_TURN))
    first = message(hermes, [question], tools=TOOLS, thinking={"type": "adaptive"})
    thinking, text, call = first.content
    assert (thinking.thinking, text.text, call.input) == ("hm", "Wait.", {"city": "Oslo"})

    parts = [{"type": "text", "text": hermes.say_as_result("Sunny.")}]
    result = {"type": "tool_result", "tool_use_id": call.id, "content": parts}
    blocks = [block.to_dict() for block in first.content]
    history = [question, {"role": "assistant", "content": blocks}, user([result])]
    second = message(hermes, history, tools=TOOLS)
    assert (second.content[0].text, second.stop_reason) == ("Sunny.", "end_turn")
    before = count(hermes, [question], tools=TOOLS) + first.usage.output_tokens
    assert second.usage.cache_read_input_tokens >= before - 1


def test_a_reply_that_is_cut_off_ends_with_max_tokens(hermes):
    script = hermes_call("weather", '{"days": 3, "city": "Oslo"}')
    limit = len(tokens_of(script[: script.index("lo")]))
    reply = message(hermes, hermes.say(script), tools=TOOLS, max_tokens=limit)
    assert (reply.stop_reason, reply.content[0].input) == ("max_tokens", {"days": 3})
    assert message(hermes, hermes.say("🙂🙂"), max_tokens=6).content[0].text == "🙂\ufffd"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            ' { "a" : [1, {"b": "},"}] , "c": "\\ud83d\\ude42\\"" } ',
            {"a": [1, {"b": "},"}], "c": '🙂"'},
        ),
        ("not JSON", {"_unparsed": "not JSON"}),
        ('{"a": 1, b: 2}', {"a": 1, "_unparsed": "b: 2}"}),
        ('{"a": "two\nlines \\d \\ud83d"}', {"a": "two\nlines \\d \\ud83d"}),
        ('{"a": "rm -r /home', {"a": "rm -r /home", "_unparsed": ""}),
        ('{"a": 1, "b": 2', {"a": 1, "_unparsed": '"b": 2'}),
    ],
)
def test_input_is_an_object_whatever_the_model_wrote(harmony, body, expected):
    text = harmony.say("<|channel|>commentary to=functions.weather<|message|>", body, "<|call|>")
    assert message(harmony, text, tools=TOOLS).content[0].input == expected


def test_the_billing_line_alone_is_dropped(hermes):
    line = "x-anthropic-billing-header: cc_version=2.1; cch={};"
    size = count(hermes, [user("Bill?")], system="Be brief.")
    usage_of(hermes, [user("Bill?")], system="Be brief.")
    for system in (
        line.format(1) + "\nBe brief.",
        [{"type": "text", "text": line.format(2)}, {"type": "text", "text": "Be brief."}],
    ):
        usage = usage_of(hermes, [user("Bill?")], system=system)
        assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (1, size - 1)
    assert count(hermes, [user("?")], system=line) == count(hermes, [user("?")])


def test_a_late_system_message_stays_in_its_place(hermes):
    history = [user("First question"), {"role": "system", "content": "It is noon."}]
    size = count(hermes, history, system="Be brief.")
    usage_of(hermes, history, system="Be brief.")
    history += [{"role": "assistant", "content": "Yes"}, user("Next")]
    history += [{"role": "system", "content": "It is one."}]
    assert usage_of(hermes, history, system="Be brief.")["cache_read_input_tokens"] >= size
    prompt = hermes.prompt(history)
    assert (
        prompt.index("First") < prompt.index("noon") < prompt.index("Next") < prompt.index("one.")
    )


def test_the_count_is_the_real_prompts_and_usage_adds_up_to_it(hermes):
    call = {"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "Oslo"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": "sunny"}
    history = [user("?"), {"role": "assistant", "content": [call]}, user([result])]
    fields = {"system": "Count.", "tools": [*TOOLS, {"type": "web_search_20250305", "name": "w"}]}
    size = count(hermes, history, **fields)
    usages = [usage_of(hermes, history, cache_salt="count", **fields) for _ in range(2)]
    names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    assert [[usage[name] for name in names] for usage in usages] == [[size, 0, 0], [1, size - 1, 0]]


def test_a_stop_sequence_is_named(hermes):
    reply = message(hermes, hermes.say("a END b"), stop_sequences=["END"])
    assert reply.content[0].text == "a "
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", "END")


def test_a_last_message_of_the_assistants_is_continued(hermes):
    begun = {"role": "assistant", "content": "Hel"}
    text = hermes.say("lo", messages=[user("@"), begun], continue_final_message=True)
    assert message(hermes, [user(text), begun]).content[0].text == "lo"
    assert count(hermes, [user("?"), begun | {"content": ""}]) == count(hermes, [user("?")])


def test_thinking_can_be_turned_off(xml):
    assert message(xml, xml.say("hm</think>Hi")).content[0].thinking == "hm"
    text = xml.say("Hi", reasoning_effort="none")
    assert message(xml, text, thinking={"type": "disabled"}).content[0].text == "Hi"


def test_the_output_format_and_tool_choice_are_enforced(hermes):
    prose = hermes.say("<think>hm</think>Prose.")
    config = {"format": {"type": "json_schema", "schema": WEATHER}, "effort": "max"}
    assert (
        message(hermes, prose, output_config=config, max_tokens=20).content[1].text.lstrip()[0]
        == "{"
    )
    for choice in ({"type": "any"}, {"type": "tool", "name": "weather"}):
        reply = message(hermes, prose, tools=TOOLS, tool_choice=choice, max_tokens=50)
        assert reply.content[-1].name == "weather"
    reply = message(hermes, hermes.say(OSLO), tools=TOOLS, tool_choice={"type": "none"})
    assert reply.stop_reason == "end_turn"


LATE = {"name": "late", "description": "Comes later.", "input_schema": WEATHER}
DEFERRED = LATE | {"defer_loading": True}
REFERENCE = {"type": "tool_reference", "name": "late"}


def searched(times=1):
    found = [{"type": "tool_reference", "tool_name": "late"}] * times
    call = {"type": "tool_use", "id": "1", "name": "weather", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": found}
    return [{"role": "assistant", "content": [call]}, user([result])]


def changed(kind, tool):
    return [{"role": "system", "content": [{"type": f"tool_{kind}", "tool": tool}]}]


def times_defined(server, messages, tools):
    """How often the prompt has the late tool's description. A byte is a token."""

    def size(description):
        body = json.dumps({"messages": messages, "tools": tools})
        body = json.loads(body.replace(LATE["description"], description))
        return server.post(ROUTE + "/count_tokens", body)["input_tokens"]

    return size("xx") - size("x")


@pytest.mark.parametrize(
    ("loading", "listed"),
    [
        (searched(), [DEFERRED]),
        (searched(times=3), [DEFERRED]),
        (changed("addition", REFERENCE), [DEFERRED]),
        (changed("addition", {"type": "tool_definition", "definition": LATE}), []),
    ],
)
def test_a_tool_that_comes_later_keeps_the_cache_and_can_be_called(hermes, loading, listed):
    opening = [user("Look for a tool.")]
    salt = {"cache_salt": json.dumps(loading)}
    first = usage_of(hermes, opening, tools=TOOLS, **salt)["input_tokens"]
    turns = [*opening, *loading, user(hermes.say(hermes_call("late", '{"city": "Oslo"}')))]
    tools = listed + TOOLS
    reused = usage_of(hermes, turns, tools=tools, **salt)["cache_read_input_tokens"]
    assert reused >= first - len("assistant\n")
    assert times_defined(hermes, turns, tools) == 1
    for choice in ({"type": "auto"}, {"type": "tool", "name": "late"}):
        [call] = message(hermes, turns, tools=tools, tool_choice=choice).content
        assert (call.name, call.input) == ("late", {"city": "Oslo"})


def test_a_deferred_tool_is_listed_only_if_nothing_could_load_it(hermes):
    hosted = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    assert times_defined(hermes, [user("?")], [*TOOLS, DEFERRED]) == 0
    assert times_defined(hermes, [user("?")], [*TOOLS, DEFERRED, hosted]) == 1
    assert times_defined(hermes, [user("?")], [DEFERRED]) == 1


def test_a_tool_can_be_defined_again_or_withdrawn(hermes):
    again = changed("addition", {"type": "tool_definition", "definition": LATE})
    assert times_defined(hermes, [user("?"), *again, *again], TOOLS) == 2
    note = {"role": "system", "content": "The tool late can no longer be called."}
    withdrawn = [user("?"), *changed("removal", REFERENCE)]
    assert count(hermes, withdrawn, tools=[LATE]) == count(hermes, [user("?"), note], tools=[LATE])


def test_errors_have_anthropics_shape(hermes):
    import anthropic

    with pytest.raises(anthropic.BadRequestError) as refusal:
        message(hermes, [])
    assert refusal.value.body["type"] == "error"
    assert refusal.value.body["error"]["type"] == "invalid_request_error"
    answer = hermes.request("POST", ROUTE + "?beta=true", b" " * ((16 << 20) + 1))
    assert (answer.status, answer.json()["error"]["type"]) == (413, "request_too_large")
