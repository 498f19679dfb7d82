"""Every field and item type of the SDKs' request types is read, harmless or refused by name.

Requests are made from the types themselves, one for each field and each literal. So a newer SDK
fails here until what it added has a reader, or a row in server/fields/table.cpp.
"""

import collections.abc
import json
import re
import types
import typing

import pytest
import typing_extensions as hints

from tests.e2e.support.dialects import body_for, user
from tests.e2e.support.parrot import Parrot

# The SDKs send these as headers.
HEADERS = {"betas", "user_profile_id", "workspace_id"}
# Where the plainest value of a field's type would be wrong.
VALUES = {"top_logprobs": 0, "logit_bias": {"1": 1}, "previous_response_id": None}
# No text model can use these, and no reply here could hold them.
REFUSED_TYPES = {"computer", "computer_use_preview", "video_read", "mcp_toolset"}
REFUSED_TYPES |= {"computer_20241022", "computer_20250124", "computer_20251124"}
REFUSED_TYPES |= {"computer_toolset_20260801", "browser_toolset_20260801"}
# Refusals for a sample's made-up value, or for a hosted tool that a choice requires.
OTHER_REFUSALS = r"Item with id 'a a' not found|'tool_choice.type' must be one of|no tool to call"
OTHER_REFUSALS += r"|names '(shell|apply_patch)'|'\S+\.tools\[0\]\.type' must be a string"
OTHER_REFUSALS += r"|json_schema.schema' must be an object, but it is missing"


def samples(kind, seen):
    """Values of a type, the plainest first. Each later one has another field or literal."""
    origin, arguments = hints.get_origin(kind), hints.get_args(kind)
    if hasattr(kind, "__value__"):
        yield from samples(kind.__value__, seen)
    elif origin in (hints.Required, hints.NotRequired, hints.Annotated):
        yield from samples(arguments[0], seen)
    elif origin is typing.Literal:
        yield from arguments
    elif origin in (typing.Union, types.UnionType):
        # Beside literals, a plain string only leaves room for later ones.
        has_literal = any(hints.get_origin(option) is typing.Literal for option in arguments)
        for option in arguments:
            if option is not type(None) and not (has_literal and option is str):
                yield from samples(option, seen)
    elif hints.is_typeddict(kind):
        yield from samples_of_object(kind, seen)
    elif origin in (dict, collections.abc.Mapping) or kind is object:
        yield {}
    elif origin is not None:
        yield from ([item] for item in samples(arguments[0], seen))
    elif kind in (plain := {str: "a a", int: 1, float: 1.0, bool: True}):
        yield plain[kind]


def samples_of_object(kind, seen):
    fields = hints.get_type_hints(kind, include_extras=True)
    required = [name for name, field in fields.items() if hints.get_origin(field) is hints.Required]
    everything = collections.defaultdict(lambda: True)
    least = {name: next(samples(fields[name], everything)) for name in required}
    yield least
    if seen[kind]:
        return
    seen[kind] = True
    for name in fields.keys() - HEADERS:
        for value in [VALUES[name]] if name in VALUES else samples(fields[name], seen):
            yield least | {name: value}


def request_types():
    from anthropic.types import message_count_tokens_params, message_create_params
    from anthropic.types.beta import message_count_tokens_params as beta_count_params
    from anthropic.types.beta import message_create_params as beta_params
    from openai.types import completion_create_params
    from openai.types.chat import completion_create_params as chat_params
    from openai.types.responses import input_token_count_params, response_create_params

    # The counting routes read a request as the generating ones do, and are quicker.
    return {
        "/v1/completions": [completion_create_params.CompletionCreateParamsStreaming],
        "/tokenize": [chat_params.CompletionCreateParamsStreaming],
        "/v1/responses/input_tokens": [
            response_create_params.ResponseCreateParamsStreaming,
            input_token_count_params.InputTokenCountParams,
        ],
        "/v1/messages/count_tokens": [
            message_create_params.MessageCreateParamsStreaming,
            beta_params.MessageCreateParamsStreaming,
            message_count_tokens_params.MessageCountTokensParams,
            beta_count_params.MessageCountTokensParams,
        ],
    }


def completed(route, sample):
    """The sample, in a request that is otherwise sound."""
    if route == "/v1/completions":
        return sample
    if route == "/v1/responses/input_tokens":
        body, key = {"input": "?", "tools": [{"type": "function", "name": "a a"}]}, "input"
    else:
        tools = [{"type": "function", "function": {"name": "a a"}}]
        body, key = {"tools": tools if route == "/tokenize" else [{"name": "a a"}]}, "messages"
    body |= sample
    if isinstance(body[key], list):
        body[key] = [user("?"), *body[key], user("?")]
    return body


def unclassed(server, route, requests):
    """What the server ignored as unknown, or refused for want of knowing it."""
    known, strange = set(REFUSED_TYPES), set()
    for sample in requests:
        answer = server.request("POST", route, completed(route, sample))
        if answer.status == 200:
            known |= set(re.findall(r'"type": "(\w+)"', json.dumps(sample)))
            continue
        message = answer.json()["error"]["message"]
        if kind := re.search(r"the type '(\w+)'", message):
            strange.add(kind[1])
        elif "is not supported" not in message and not re.search(OTHER_REFUSALS, message):
            strange.add(message)
    server.stop()  # So that the log is whole.
    return strange - known | set(re.findall(r"unknown field '(\S+)'", server.output()))


@pytest.mark.parametrize("index", range(4), ids=["completions", "chat", "responses", "messages"])
def test_every_field_and_type_of_the_sdks_is_classed(tmp_path, index):
    route, kinds = list(request_types().items())[index]
    seen = collections.defaultdict(bool)
    requests = [sample for kind in kinds for sample in samples(kind, seen)]
    assert len(requests) > 20
    assert unclassed(Parrot(tmp_path, "hermes"), route, requests) == set()


def test_a_field_or_a_type_that_an_sdk_adds_would_be_found(tmp_path):
    requests = [
        {"novel": 1},
        {"reasoning": {"depth": 1}},
        {"input": [{"role": "user", "content": [{"type": "input_text", "text": "", "tone": 1}]}]},
        {"input": [{"type": "dream_call"}]},
        {"tools": [{"type": "oracle"}]},
    ]
    assert unclassed(Parrot(tmp_path, "hermes"), "/v1/responses/input_tokens", requests) == {
        "novel",
        "reasoning.depth",
        "input.content.tone",
        "dream_call",
        "oracle",
    }


def test_an_unknown_field_is_ignored_and_logged_once_as_text_up_to_a_limit(tmp_path):
    with Parrot(tmp_path, "hermes") as server:
        for _ in range(2):
            server.post("/tokenize", body_for("/tokenize", "Hi", **{"a\n\x1b{}" + "b" * 999: 1}))
        for batch in range(40):
            names = [f"field{batch}_{number}" for number in range(1000)]
            server.post("/tokenize", body_for("/tokenize", "Hi", **dict.fromkeys(names, 1)))
    lines = [line for line in server.output().splitlines() if "unknown field" in line]
    assert len(lines) == 256 and lines[-1].endswith("no more will be logged")
    assert "'a\\x0a\\x1b{}bbb" in lines[0] and len(lines[0]) < 300 and "field0_" in lines[1]
