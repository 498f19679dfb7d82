"""What holds in every chat dialect: refusals, limits, keep-alives and hanging up."""

import contextlib
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.support.dialects import ROUTES, TOOLS, body_for, events, user
from tests.e2e.support.parrot import CONTEXT_LENGTH, Parrot
from tests.e2e.support.server import patience
from tests.e2e.test_http import connect, is_idle, wait_for

CHAT, RESPONSES, MESSAGES = ROUTES
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def post(route, body):
    data = json.dumps(body).encode()
    return f"POST {route} HTTP/1.1\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data


def function(name, **fields):
    return {"type": "function", "function": {"name": name, **fields}}


def schema_format(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


REFUSED = [
    (CHAT, {"messages": None}, "'messages' must be a list"),
    (CHAT, {"messages": []}, "at least one message"),
    (CHAT, {"messages": [None]}, "'messages[0]' must be an object"),
    (CHAT, {"messages": [{"role": "robot"}]}, "'messages[0].role' must be one of"),
    (CHAT, {"messages": [user(5)]}, "'messages[0].content'"),
    (CHAT, {"messages": [user([{"type": "image_url"}])]}, "takes only text"),
    (CHAT, {"messages": [user([{"type": "input_audio"}])]}, "takes only text"),
    (CHAT, {"messages": [user("")] * 32769}, "the limit is 32768"),
    (CHAT, {"tools": [function(f"f{i}") for i in range(1025)]}, "the limit is 1024"),
    (CHAT, {"tools": [function("f")] * 2}, "no other tool has"),
    (CHAT, {"tools": [function("f", parameters="{}")]}, "must be an object"),
    (CHAT, {"tools": [function("f", parameters={"a": "x" * (1 << 20)})]}, "limit is 1048576"),
    (CHAT, {"tool_choice": "required"}, "no tool to call"),
    (CHAT, {"tools": TOOLS, "tool_choice": function("other")}, "names 'other'"),
    (CHAT, {"functions": [{"name": "f"}]}, "'functions' is not supported"),
    (CHAT, {"top_logprobs": 2}, "'logprobs' must be true"),
    (CHAT, {"reasoning_effort": "huge"}, "'reasoning_effort' must be one of"),
    (CHAT, {"response_format": {"type": "json_schema"}}, "schema' must be an object"),
    (CHAT, schema_format({"$ref": "#/nowhere"}), "$ref"),
    (CHAT, {"prompt_cache_retention": "for ever"}, "'prompt_cache_retention' must be"),
    (RESPONSES, {"input": None}, "'input' must be a string or a list"),
    (RESPONSES, {"input": [user([{"type": "input_file"}])]}, "takes only text"),
    (RESPONSES, {"input": [{"type": "function_call"}]}, "'input[0].call_id'"),
    (RESPONSES, {"n": 2}, "'n' must be 1"),
    (MESSAGES, {"messages": [user([IMAGE])]}, "takes only text"),
    (MESSAGES, {"messages": [{"role": "tool", "content": ""}]}, "'messages[0].role'"),
    (MESSAGES, {"cache_control": {"type": "ephemeral", "ttl": "1y"}}, "'cache_control.ttl'"),
]


@pytest.mark.parametrize(("route", "fields", "words"), REFUSED, ids=[row[2] for row in REFUSED])
def test_a_bad_request_gets_a_400_that_names_the_cause(hermes, route, fields, words):
    for stream in (False, True):
        answer = hermes.request("POST", route, body_for(route, "Hi", stream=stream) | fields)
        assert answer.status == 400
        assert words in answer.json()["error"]["message"]


def with_each_value_replaced(value, other):
    yield other
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            for changed in with_each_value_replaced(child, other):
                copy = value.copy()
                copy[key] = changed
                yield copy


def tool_loop(route, result):
    """A request whose history ends in a tool's result."""
    if route == CHAT:
        call = {"id": "1", **function("time", arguments="{}")}
        turn = [{"role": "assistant", "tool_calls": [call]}]
        turn += [{"role": "tool", "tool_call_id": "1", "content": result}]
        return {"messages": [user("?"), *turn], "tools": TOOLS[1:], "tool_choice": TOOLS[1]}
    if route == RESPONSES:
        turn = [{"type": "function_call", "call_id": "1", "name": "time", "arguments": "{}"}]
        turn += [{"type": "function_call_output", "call_id": "1", "output": result}]
        return {"input": [user("?"), *turn], "tools": [{"type": "function", "name": "time"}]}
    call = {"type": "tool_use", "id": "1", "name": "time", "input": {}}
    turn = [{"role": "assistant", "content": [call]}]
    turn += [user([{"type": "tool_result", "tool_use_id": "1", "content": result}])]
    return {"messages": [user("?"), *turn], "tools": [{"name": "time", "input_schema": {}}]}


@pytest.mark.parametrize("route", ROUTES)
def test_no_value_of_the_wrong_type_causes_a_500(hermes, route):
    request = tool_loop(route, [{"type": "text", "text": "noon"}])
    for other in (None, 1, "", [], {}):
        for changed in list(with_each_value_replaced(request, other))[1:]:
            answer = hermes.request("POST", route, body_for(route, "") | changed)
            assert answer.status in (200, 400), changed


@pytest.mark.parametrize("route", ROUTES)
def test_what_a_tool_returns_never_ends_a_conversation(hermes, route):
    def size(result):
        usage = hermes.post(route, body_for(route, "") | tool_loop(route, result))["usage"]
        return usage.get("prompt_tokens") or usage["input_tokens"] + usage.get(
            "cache_read_input_tokens", 0
        )

    note = "[A part of type 'image' was left out: this model reads only text.]"
    assert size([IMAGE]) == size(note)
    assert size("cut \ud83d") == size("cut \ufffd")
    assert size({"rows": [1]}) == size('{"rows":[1]}')


def test_a_prompt_that_is_too_long_is_refused_in_each_clients_words(hermes):
    text = "x" * CONTEXT_LENGTH
    for route in (CHAT, RESPONSES):
        error = hermes.request("POST", route, body_for(route, text)).json()["error"]
        assert error["code"] == "context_length_exceeded"
        assert f"maximum context length is {CONTEXT_LENGTH} tokens" in error["message"]

    stream = events(hermes, RESPONSES, body_for(RESPONSES, text))
    assert (stream[0]["type"], stream[-1]["type"]) == ("response.created", "response.failed")
    assert stream[-1]["response"]["error"]["code"] == "context_length_exceeded"

    answer = hermes.request("POST", MESSAGES, body_for(MESSAGES, text, stream=True))
    count = hermes.post(MESSAGES + "/count_tokens", body_for(MESSAGES, text))["input_tokens"]
    words = f"prompt is too long: {count} tokens > {CONTEXT_LENGTH - 1} maximum"
    assert (answer.status, answer.json()["error"]["message"]) == (400, words)


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    """It runs one request at a time, and prefills slowly."""
    flags = ["--max-running-requests", 1, "--max-prefill-length", 1, "--speculation", "off"]
    with Parrot(tmp_path_factory.mktemp("narrow"), "hermes", *flags) as server:
        yield server


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ROUTES)
def test_hanging_up_frees_the_request(narrow, route, stream):
    for text in ("x" * 100_000, "Roll."):  # In prefill, and in decode.
        request = post(route, body_for(route, text, None, stream=stream, temperature=0))
        before = narrow.get("/v1/cache/status")["steps"]
        with connect(narrow, request):
            wait_for(narrow, lambda status, before=before: status["steps"] > before + 100)
            with connect(narrow, request):
                wait_for(narrow, lambda status: status["waiting"] == 1)
            assert wait_for(narrow, lambda status: status["waiting"] == 0)["running"] == 1
        assert wait_for(narrow, is_idle)["steps"] < before + 100_000


def read_until(connection, pattern):
    heard = b""
    while not re.search(pattern, heard, re.DOTALL):
        heard += (more := connection.recv(1 << 16))
        assert more, heard
    return heard


def test_a_stream_that_waits_is_kept_alive(narrow):
    signs = {
        "/v1/completions": (rb": keep-alive\n\n", rb"\[DONE\]"),
        CHAT: (rb": keep-alive\n\n", rb"\[DONE\]"),
        RESPONSES: (
            rb"response\.created(.*event: response\.in_progress){2}",
            rb"response\.incomplete",
        ),
        MESSAGES: (rb"message_start.*event: ping", rb"message_stop"),
    }
    blocker = post(CHAT, body_for(CHAT, "y" * 100_000, None, temperature=0))
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as threads:
        with connect(narrow, blocker):
            wait_for(narrow, lambda status: status["running"] == 1)
            plain = threads.submit(narrow.post, CHAT, body_for(CHAT, "Hi"))
            wait_for(narrow, lambda status: status["waiting"] == 1)
            streams = {
                route: stack.enter_context(
                    connect(narrow, post(route, body_for(route, "Hi", stream=True)))
                )
                for route in signs
            }
            for route, (alive, _) in signs.items():
                read_until(streams[route], alive)
        for route, (_, end) in signs.items():
            read_until(streams[route], end)
        assert plain.result()["choices"], "a plain reply has nothing before its JSON"


def test_a_stream_that_is_interrupted_ends_with_its_dialects_error(tmp_path):
    # These slow the engine. Or a sanitized server could not write its tokens as fast as they come,
    # and the backlog would outlast the second that a stream has to end.
    slowly = ["--check-cache", "--speculation", "off"]
    with (
        Parrot(tmp_path, "hermes", "--drain-timeout", 0, *slowly) as server,
        ThreadPoolExecutor(3) as threads,
    ):
        streams = [
            threads.submit(events, server, r, body_for(r, "Roll.", None, temperature=0))
            for r in ROUTES
        ]
        wait_for(server, lambda status: status["running"] == 3)
        steps = server.get("/v1/cache/status")["steps"]
        wait_for(server, lambda status: status["steps"] > steps + 2)
        server.process.terminate()
        chat, responses, messages = (stream.result()[-1] for stream in streams)
        server.process.wait(patience(60))
    assert chat["error"]["message"] == "The server is shutting down."
    assert responses["response"]["status"] == "failed"
    assert messages["error"]["type"] == "overloaded_error"
