"""Responses' other items and tools, and its truncation, summaries and replayed streams."""

import contextlib
import json

import pytest

from tests.e2e.support.dialects import events, hermes_call, openai_client, outcome, user
from tests.e2e.support.parrot import Parrot
from tests.e2e.test_fields import RESPONSES, assert_prompt_is, called

WEATHER = {"type": "function", "name": "weather"}
SEARCH = {"type": "tool_search", "execution": "client"}
OUTPUT = [{"outcome": {"exit_code": 0, "type": "exit"}, "stderr": "", "stdout": "a.txt"}]
PATCH = {"type": "create_file", "path": "a", "diff": "+b"}
MCP_CALL = {"type": "mcp_call", "id": "1", "server_label": "sky", "name": "f", "arguments": "{}"}


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def pair(kind, call, output):
    return [
        {"type": f"{kind}_call", "call_id": "1"} | call,
        {"type": f"{kind}_call_output", "call_id": "1"} | output,
    ]


HISTORIES = {
    "shell": (
        pair("shell", {"action": {"commands": ["ls"]}}, {"output": OUTPUT}),
        called("shell", '{"commands": ["ls"]}', compact(OUTPUT)),
    ),
    "apply_patch": (
        pair("apply_patch", {"operation": PATCH}, {"status": "failed", "output": "No."}),
        called("apply_patch", compact(PATCH), '{"status":"failed","output":"No."}'),
    ),
    "mcp": ([MCP_CALL | {"output": "Sun."}], called("sky__f", "{}", '{"output":"Sun."}')),
    "a result with no call_id": (
        [
            {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "output": "Sun."},
        ],
        called("f", "{}", "Sun."),
    ),
    "a readable compaction": (
        [{"type": "compaction", "encrypted_content": "We met."}],
        [user("A summary of the conversation so far:\nWe met.")],
    ),
}


@pytest.mark.parametrize("name", HISTORIES)
def test_an_item_is_in_the_prompt(hermes, name):
    items, expected = HISTORIES[name]
    assert_prompt_is(hermes, RESPONSES, {"input": [user("?"), *items]}, [user("?"), *expected])


@pytest.mark.parametrize(
    ("tool", "member", "arguments"),
    [
        ({"type": "shell"}, "action", {"commands": ["ls"]}),
        ({"type": "local_shell"}, "action", {"type": "exec", "command": ["ls"], "env": {}}),
        ({"type": "apply_patch"}, "operation", PATCH),
        (SEARCH, "arguments", {"query": "weather"}),
    ],
)
def test_a_built_in_tool_is_called_with_its_own_item(hermes, tool, member, arguments):
    responses = openai_client(hermes).responses
    text = hermes.say(hermes_call(tool["type"], json.dumps(arguments)))
    request = {"model": "any", "input": text, "tools": [tool], "temperature": 0}
    [call] = responses.create(**request).output
    assert (call.type, call.status) == (f"{tool['type']}_call", "completed")
    assert call.to_dict()[member] == arguments
    *_, done, _ = responses.create(**request, stream=True)
    assert done.item.to_dict()[member] == arguments
    cut = responses.create(**request, max_output_tokens=len(tool["type"]) + 33)
    assert cut.status == "incomplete" and all(item.status != "completed" for item in cut.output)


def test_the_agents_sdk_runs_its_shell_tool(hermes):
    from agents import (
        Agent,
        ModelBehaviorError,
        ModelSettings,
        OpenAIResponsesModel,
        RunConfig,
        Runner,
        ShellTool,
    )
    from openai import AsyncOpenAI

    commands = []

    def execute(request):
        commands.extend(request.data.action.commands)
        return "a.txt"

    client = AsyncOpenAI(base_url=f"{hermes.url}/v1", api_key="x")
    agent = Agent(
        name="a",
        model=OpenAIResponsesModel("any", client),
        model_settings=ModelSettings(temperature=0, max_tokens=100),
        tools=[ShellTool(executor=execute)],
    )
    text = hermes.say(hermes_call("shell", '{"commands": ["ls"]}'))
    # The second turn has the result. The parrot has no script for it, and rolls to the limit.
    with contextlib.suppress(ModelBehaviorError):
        Runner.run_sync(agent, text, run_config=RunConfig(tracing_disabled=True))
    assert commands == ["ls"]


def test_a_search_brings_a_deferred_tool_without_changing_the_list(hermes):
    def size(tools, *items):
        return outcome(hermes, RESPONSES, "", input=[user("?"), *items], tools=tools, max_tokens=0)

    hidden = WEATHER | {"defer_loading": True}
    assert size([SEARCH, hidden]).prompt_tokens == size([SEARCH]).prompt_tokens
    assert size([hidden]).prompt_tokens == size([WEATHER]).prompt_tokens
    found = [
        {"type": "tool_search_call", "call_id": "1", "arguments": {"query": "w"}},
        {"type": "tool_search_output", "call_id": "1", "tools": [WEATHER]},
    ]
    assert size([SEARCH], *found).cached_tokens >= size([SEARCH]).prompt_tokens - 1
    text = hermes.say(hermes_call("weather", "{}"))
    body = {"input": [user("?"), *found, user(text)], "tools": [SEARCH], "temperature": 0}
    assert hermes.post(RESPONSES, body)["output"][0]["name"] == "weather"


def test_a_configuration_update_holds_until_the_next_even_across_stored_responses(xml):
    def update(**settings):
        return {"type": "configuration_update", **settings}

    def listed(*names):
        return [{"type": "function", "function": {"name": name}} for name in names]

    time = {"type": "function", "name": "time"}
    for changes, names in [
        ([{"add": [{"definition": time}]}], ["weather", "time"]),
        ([{"remove": [WEATHER]}], []),
        ([{"replace": [{"definition": time}]}], ["time"]),
        ([{"replace": []}, {"add": [{"reference": WEATHER}]}], ["weather"]),
    ]:
        fields = {"input": [*(update(tools=c) for c in changes), user("?")], "tools": [WEATHER]}
        assert_prompt_is(xml, RESPONSES, fields, [user("?")], tools=listed(*names))

    schema = {"type": "json_schema", "name": "n", "schema": {"const": "yes"}}
    first = update(reasoning={"effort": "none"}, text={"format": schema})
    stored = xml.post(RESPONSES, {"input": [first, user("?")], "max_output_tokens": 50})
    later = outcome(xml, RESPONSES, "!", previous_response_id=stored["id"], max_tokens=50)
    assert (json.loads(later.text), later.reasoning) == ("yes", "")


def test_the_reply_lists_only_the_tools_that_the_model_saw(hermes):
    hosted = [{"type": "file_search", "vector_store_ids": []}, {"type": "mcp", "server_label": "a"}]
    body = {"input": "?", "max_output_tokens": 1, "tools": [hosted[0], WEATHER, hosted[1], SEARCH]}
    assert hermes.post(RESPONSES, body)["tools"] == [WEATHER, SEARCH]


def test_truncation_drops_the_oldest_turns_and_mostly_keeps_the_cache(tmp_path):
    def turn(number):
        return [user(f"question {number:03}"), {"role": "assistant", "content": "answer"}]

    with Parrot(tmp_path, "hermes", "--max-seq-len", 1000) as server:
        items = [{"role": "system", "content": "Be kind."}]
        misses = 0
        for number in range(60):
            items += turn(number)
            fields = {"input": items[:-1], "max_tokens": 10}
            reply = outcome(server, RESPONSES, "", truncation="auto", **fields)
            assert reply.tokens > 0 and (number < 30 or reply.prompt_tokens > 600)
            misses += number >= 30 and reply.cached_tokens < reply.prompt_tokens / 2
        assert misses <= 10
        assert server.request("POST", RESPONSES, fields).status == 400
        prompt = server.prompt(items[:-1], truncation="auto", max_tokens=10)
        assert "Be kind." in prompt and "question 059" in prompt and "question 000" not in prompt
        too_long = {"input": "x" * 1000, "truncation": "auto"}
        error = server.request("POST", RESPONSES, too_long).json()["error"]
        assert error["code"] == "context_length_exceeded"


def test_a_summary_is_the_reasoning_if_one_is_asked_for(hermes):
    responses = openai_client(hermes).responses
    request = {"model": "any", "input": hermes.say("<think>hm</think>Hi"), "temperature": 0}
    assert responses.create(**request).output[0].summary == []
    *progress, last = responses.create(**request, reasoning={"summary": "auto"}, stream=True)
    assert [part.text for part in last.response.output[0].summary] == ["hm"]
    deltas = [e.delta for e in progress if e.type == "response.reasoning_summary_text.delta"]
    assert "".join(deltas) == "hm"


def test_a_stored_response_can_be_retrieved_as_a_stream(hermes):
    text = hermes.say("<think>hm</think>Hi\u2028!", hermes_call("weather", '{"a": 1}'))
    body = {"input": text, "tools": [WEATHER], "temperature": 0, "reasoning": {"summary": "auto"}}
    live = events(hermes, RESPONSES, body)
    responses = openai_client(hermes).responses
    stored = responses.retrieve(live[-1]["response"]["id"])
    replayed = list(responses.retrieve(stored.id, stream=True))
    assert replayed[-1].response == stored
    assert {event.type for event in replayed} == {event["type"] for event in live}
    assert [event.sequence_number for event in replayed] == list(range(len(replayed)))
    deltas = [event.delta for event in replayed if event.type.endswith(".delta")]
    assert deltas == ["hm", "hm", "Hi\u2028!", stored.output[2].arguments]
    assert list(responses.retrieve(stored.id, stream=True, starting_after=4)) == replayed[5:]
    with responses.stream(response_id=stored.id) as stream:
        assert stream.get_final_response().output_text == "Hi\u2028!"
