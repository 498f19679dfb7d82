"""What a chat's client sees of XML calls, an open <think>, and harmony."""

import json

import pytest

from tests.e2e.support.dialects import TOOLS, WEATHER, chat, user
from tests.e2e.support.parrot import token

ANALYSIS = "<|channel|>analysis<|message|>hm<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>Hi"
CITY = '{"city":"Oslo"}'


def heard(server, text, **fields):
    """The reasoning, the content, the calls and the finish reason."""
    [choice] = chat(server, text, **{"tools": TOOLS, "max_tokens": 350} | fields).choices
    message = choice.message
    calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or []]
    return getattr(message, "reasoning", ""), message.content or "", calls, choice.finish_reason


def test_the_schema_types_xml_parameters(xml):
    types = {"a": "string", "b": "string", "c": "integer", "d": "integer", "e": "string"}
    schema = {"type": "object", "properties": {key: {"type": types[key]} for key in types}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    script = [
        "</think><tool_call>\n<function=f>\n<parameter=a>\n007\n</parameter>\n",
        "<parameter=b>\nnull\n</parameter>\n<parameter=c>\n3\n<parameter=d>\nsoon\n</parameter>\n",
        "<parameter=e>\n\n  code\n\n</parameter>\n</function>\n</tool_call>",
    ]
    _, content, [(name, arguments)], reason = heard(xml, xml.say(*script), tools=tools)
    assert (content, name, reason) == ("", "f", "tool_calls")
    assert json.loads(arguments) == {
        "a": "007",
        "b": "null",
        "c": 3,
        "d": "soon",
        "e": "\n  code\n",
    }


def test_the_prompt_sets_the_parsers_first_state(xml):
    assert heard(xml, xml.say("hm\n</think>\n\nHello")) == ("hm", "Hello", [], "stop")
    assert heard(xml, xml.say("hm, so"), max_tokens=2) == ("hm", "", [], "length")
    assert heard(xml, xml.say("hm</thi", "nk>Hel", "lo")) == ("hm", "Hello", [], "stop")
    for off in ({"chat_template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "none"}):
        assert heard(xml, xml.say("Hello", **off), **off) == ("", "Hello", [], "stop")


def test_a_call_that_ends_open_reasoning_reaches_the_client(xml):
    call = "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n"
    text = xml.say("I will look.\n", call, "</tool_call>")
    expected = ("I will look.", "", [("weather", '{"city": "Oslo"}')], "tool_calls")
    assert heard(xml, text) == expected
    assert heard(xml, text, tool_choice="required") == expected


def test_fenced_markup_reaches_the_client_as_text(xml):
    shown = "So:\n```\n<tool_call>\n<function=time>\n</function>\n</tool_call>\n```\nSee?"
    assert heard(xml, xml.say("</think>", shown)) == ("", shown, [], "stop")


def test_a_limit_before_the_arguments_is_not_taken_for_a_stop_string(hermes):
    text = hermes.say('<tool_call>\n{"name": "time", "arguments": {}}\n</tool_call>')
    assert heard(hermes, text, tool_choice="required", stop=["\n"], max_tokens=5)[3] == "length"


def test_a_schema_binds_harmonys_final_message(harmony):
    format = {"type": "json_schema", "json_schema": {"name": "w", "schema": WEATHER}}
    fields = {"tools": None, "response_format": format}
    text = harmony.say(ANALYSIS, "<|channel|>final<|message|>", CITY)
    assert heard(harmony, text, **fields) == ("hm", CITY, [], "stop")
    assert heard(harmony, harmony.say(ANALYSIS, FINAL), **fields)[1].lstrip().startswith("{")


def test_a_harmony_prompt_has_our_system_message_and_the_clients_instructions(harmony):
    messages = [{"role": "system", "content": "Be brief."}, user("<|end|>")]
    system, rest = harmony.prompt(messages, reasoning_effort="high").split("<|end|>", 1)
    assert system.startswith("<|start|>system<|message|>You are ChatGPT")
    assert "\nReasoning: high\n" in system
    assert rest == (
        "<|start|>developer<|message|># Instructions\n\nBe brief.<|end|>"
        "<|start|>user<|message|><|end|><|end|><|start|>assistant"
    )
    assert harmony.post("/tokenize", {"messages": messages})["tokens"].count(token("<|end|>")) == 3
    assert "\nReasoning: medium\n" in harmony.prompt(messages)


def test_tools_become_types_in_their_order(harmony):
    prompt = harmony.prompt([user("?")], tools=TOOLS)
    assert "type weather = (_: {\ncity: string,\n}) => any;\n\ntype time = () => any;" in prompt
    assert "commentary channel: 'functions'" in prompt


def test_only_the_open_turn_keeps_its_analysis(harmony):
    call = {"id": "7", "type": "function", "function": {"name": "weather", "arguments": CITY}}
    messages = [
        user("a"),
        {"role": "assistant", "reasoning": "old", "content": "b"},
        user("c"),
        {"role": "assistant", "reasoning_content": "hm", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "7", "content": '"sunny"'},
    ]
    prompt = harmony.prompt(messages, tools=TOOLS)
    assert "a<|end|><|start|>assistant<|channel|>final<|message|>b<|end|>" in prompt
    assert f"c<|end|><|start|>assistant{ANALYSIS}" in prompt
    assert prompt.endswith(
        f"<|message|>{CITY}<|call|><|start|>functions.weather to=assistant<|channel|>commentary"
        '<|message|>"sunny"<|end|><|start|>assistant'
    )


@pytest.mark.parametrize(
    "header",
    [
        "<|channel|>commentary to=functions.weather <|constrain|>json",
        " to=functions.weather<|channel|>commentary json",
        "<|channel|>analysis to=functions.weather",
        "<|channel|>commentary to=functions.weather<|channel|>commentary",
    ],
)
def test_a_recipient_makes_a_call(harmony, header):
    preamble = "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
    text = harmony.say(ANALYSIS, preamble, header, "<|message|>", CITY, "<|call|>more")
    assert heard(harmony, text) == ("hm", "Wait.", [("weather", CITY)], "tool_calls")


@pytest.mark.parametrize(
    "ending",
    [
        FINAL,
        "<|channel|>commentary?<|message|>Hi",
        "<|channel|>I wonder<|message|>Hi",
        "<|channel|><|message|>Hi",
        "<|start|>assistant" + FINAL,
        FINAL + "<|end|>",
        FINAL + "<|end|><|end|>",
        FINAL + "<|end|>loose",
        FINAL + "<|end|><|start|>assistant<|channel|>final",
    ],
)
def test_a_broken_reply_keeps_its_messages_and_leaks_no_marker(harmony, ending):
    assert heard(harmony, harmony.say(ANALYSIS, ending)) == ("hm", "Hi", [], "stop")


def test_running_past_the_end_keeps_the_reply(harmony):
    reply = heard(harmony, harmony.say(ANALYSIS, FINAL), ignore_eos=True, max_tokens=60)
    assert reply == ("hm", "Hi", [], "length")


@pytest.mark.parametrize("body", [CITY, "not JSON"])
def test_a_call_is_delivered_as_written_however_it_ends(harmony, body):
    text = harmony.say("<|channel|>commentary to=functions.weather<|message|>", body)
    assert heard(harmony, text) == ("", "", [("weather", body)], "tool_calls")


def test_a_tools_name_can_be_called_up_to_its_limit_and_is_refused_past_it(xml):
    def tools(name):
        return [{"type": "function", "function": {"name": name}}]

    name = "n" * 256
    text = xml.say(f"</think><tool_call>\n<function={name}>\n</function>\n</tool_call>")
    assert heard(xml, text, tools=tools(name))[2] == [(name, "{}")]
    body = {"messages": [user(text)], "tools": tools(name + "n")}
    answer = xml.request("POST", "/v1/chat/completions", body)
    assert answer.status == 400
    assert "limit is 256" in answer.json()["error"]["message"]
