"""POST /v1/responses, as the openai SDK and Codex use it."""

import itertools

import pytest

from tests.e2e.support.client import cached_tokens
from tests.e2e.support.dialects import WEATHER, events, hermes_call, openai_client, respond, user
from tests.e2e.support.parrot import tokens_of

ROUTE = "/v1/responses"
TOOLS = [{"type": "function", "name": "weather", "parameters": WEATHER, "strict": False}]
OSLO = hermes_call("weather", '{"city": "Oslo"}')
WHOLE_TURN = "<think>hm</think>Wait." + OSLO


def count(server, items, **fields):
    return openai_client(server).responses.input_tokens.count(input=items, **fields).input_tokens


def assert_prompt_is(server, body, messages):
    """A chat of these messages finds the whole of the request's prompt in the cache."""
    salt = {"cache_salt": repr(messages)[-1000:]}
    size = server.post(ROUTE, body | salt | {"max_output_tokens": 1})["usage"]["input_tokens"]
    reply = server.post("/v1/chat/completions", {"messages": messages, "max_tokens": 1} | salt)
    assert (reply["usage"]["prompt_tokens"], cached_tokens(reply)) == (size, size - 1)


def test_each_item_is_added_filled_and_done(hermes):
    text = hermes.say(WHOLE_TURN)
    reply = respond(hermes, text, tools=TOOLS)
    reasoning, answer, call = reply.output
    assert (reasoning.content[0].text, answer.content[0].text) == ("hm", "Wait.")
    assert (call.name, call.arguments) == ("weather", '{"city": "Oslo"}')
    assert reply.usage.output_tokens_details.reasoning_tokens == 4

    stream = events(hermes, ROUTE, {"input": text, "tools": TOOLS, "temperature": 0})
    assert [event["sequence_number"] for event in stream] == list(range(len(stream)))
    kinds = (event["type"].removeprefix("response.") for event in stream)
    opened, closed = "output_item.added content_part.added", "content_part.done output_item.done"
    assert " ".join(kind for kind, _ in itertools.groupby(kinds)) == (
        f"created in_progress {opened} reasoning_text.delta reasoning_text.done {closed} "
        f"{opened} output_text.delta output_text.done {closed} output_item.added "
        "function_call_arguments.delta function_call_arguments.done output_item.done completed"
    )
    output = stream[-1]["response"]["output"]
    assert [e["item"] for e in stream if e["type"] == "response.output_item.done"] == output
    for event in stream[2:-1]:
        assert (event.get("item_id") or event["item"]["id"]) == output[event["output_index"]]["id"]
    added = [event["item"] for event in stream if event["type"] == "response.output_item.added"]
    assert (added[0]["summary"], added[1]["content"], added[2]["arguments"]) == ([], [], "")
    assert [e["part"]["text"] for e in stream if e["type"].endswith("part.added")] == ["", ""]


def test_a_reply_that_is_cut_off_is_incomplete(hermes):
    limit = len(tokens_of(OSLO[: OSLO.index("lo")]))
    reply = respond(hermes, hermes.say(OSLO), tools=TOOLS, max_output_tokens=limit)
    assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (reply.output[0].status, reply.output[0].arguments) == ("incomplete", '{"city": "Os')
    assert respond(hermes, hermes.say("🙂🙂"), max_output_tokens=6).output_text == "🙂\ufffd"


def test_adjacent_items_are_one_turn(hermes):
    items = [
        {"role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]},
        {"type": "message", "role": "user", "content": "Weather?"},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "hm"}]},
        {"role": "assistant", "content": []},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
        {"type": "function_call", "call_id": "1", "name": "weather", "arguments": '{"a":1}'},
        {"type": "function_call_output", "call_id": "1", "output": "sunny"},
    ]
    call = {"id": "1", "function": {"name": "weather", "arguments": '{"a":1}'}}
    messages = [
        {"role": "system", "content": "Be brief."},
        user("Weather?"),
        {"role": "assistant", "reasoning": "hm", "content": "Wait.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "sunny"},
    ]
    assert_prompt_is(hermes, {"input": items, "store": False}, messages)


def test_custom_and_namespaced_tools_are_called_and_hosted_ones_left_out(hermes):
    grammar = {"type": "grammar", "syntax": "regex", "definition": r"(\+.*\n)+"}
    tools = [
        {"type": "custom", "name": "patch", "format": grammar},
        {"type": "namespace", "name": "mcp__sky__", "description": "", "tools": TOOLS},
    ]
    broken = user(hermes.say(hermes_call("patch", '{"input": "-b\\n"}')))
    assert respond(hermes, [broken], tools=tools, max_output_tokens=99).output[0].input == "+b\n"
    hosted = [*tools, {"type": "web_search"}]
    assert count(hermes, "?", tools=hosted) == count(hermes, "?", tools=tools) > count(hermes, "?")

    script = hermes_call("patch", '{"input": "+\\"a\\"\\n"}') + hermes_call(
        "mcp__sky__weather", '{"city": "Oslo"}'
    )
    question = user(hermes.say(script))
    reply = respond(hermes, [question], tools=hosted, max_output_tokens=300)
    custom, function = reply.output
    assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "patch", '+"a"\n')
    assert (function.namespace, function.name) == ("mcp__sky__", "weather")

    results = [
        {"type": "custom_tool_call_output", "call_id": custom.call_id, "output": "done"},
        {"type": "function_call_output", "call_id": function.call_id, "output": "sunny"},
    ]
    usage = respond(
        hermes, [question, *reply.output, *results], tools=hosted, max_output_tokens=1
    ).usage
    # The calls are rendered as the model wrote them, up to its last token.
    assert usage.input_tokens_details.cached_tokens >= reply.usage.total_tokens - 1


def test_a_stored_turn_is_continued_by_id_by_reference_or_by_value(hermes):
    question = user(hermes.say(WHOLE_TURN))
    first = respond(hermes, [question], tools=TOOLS, instructions="Only this once.")
    text = hermes.say_as_result("Sunny.")
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": text}
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    replies = [
        respond(hermes, [result], tools=TOOLS, previous_response_id=first.id),
        respond(hermes, [question, *references, result], tools=TOOLS),
        respond(hermes, [question, *first.output, result], tools=TOOLS),
    ]
    size = replies[0].usage.input_tokens
    assert [(r.output_text, r.usage.input_tokens) for r in replies] == [("Sunny.", size)] * 3
    assert [r.usage.input_tokens_details.cached_tokens for r in replies[1:]] == [size - 1] * 2

    # A chain outlives the deletion of its earlier responses.
    whole = [question, *first.output, result, *replies[0].output, user("More?")]
    openai_client(hermes).responses.delete(first.id)
    assert count(hermes, "More?", previous_response_id=replies[0].id) == count(hermes, whole)


def test_a_stored_response_is_retrieved_until_it_is_deleted(hermes):
    reply = hermes.post(ROUTE, {"input": "Roll.", "max_output_tokens": 3, "metadata": {"a": "b"}})
    path = f"{ROUTE}/{reply['id']}"
    assert hermes.get(path) == reply
    assert reply["metadata"] == {"a": "b"}
    assert hermes.request("DELETE", path).json()["deleted"]
    assert [hermes.request(method, path).status for method in ("GET", "DELETE")] == [404, 404]

    unstored = hermes.post(ROUTE, {"input": "Roll.", "max_output_tokens": 3, "store": False})
    for gone in (reply, unstored):
        answer = hermes.request("POST", ROUTE, {"input": "?", "previous_response_id": gone["id"]})
        assert (answer.status, answer.json()["error"]["code"]) == (
            400,
            "previous_response_not_found",
        )
        assert (
            hermes.request("POST", ROUTE, {"input": [{"id": gone["output"][0]["id"]}]}).status
            == 404
        )


def test_text_format_and_tool_choice_are_enforced(hermes):
    text = {"format": {"type": "json_schema", "name": "w", "schema": WEATHER}}
    prose = hermes.say("<think>hm</think>Prose.")
    assert respond(hermes, prose, text=text, max_output_tokens=20).output_text.lstrip()[0] == "{"
    choice = {"type": "function", "name": "weather"}
    reply = respond(hermes, prose, tools=TOOLS, tool_choice=choice, max_output_tokens=50)
    assert reply.output[-1].name == "weather"


def test_logprobs_are_those_of_the_text(harmony):
    script = (
        "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>Hi"
    )
    reply = respond(harmony, harmony.say(script), top_logprobs=1, reasoning={"effort": "low"})
    assert [entry.token for entry in reply.output[1].content[0].logprobs] == ["H", "i"]


@pytest.mark.parametrize("field", ["background", "conversation", "prompt"])
def test_what_needs_openais_own_servers_is_refused(hermes, field):
    answer = hermes.request("POST", ROUTE, {"input": "?", field: True})
    assert (answer.status, answer.json()["error"]["param"]) == (400, field)
