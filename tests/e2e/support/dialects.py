"""The chat dialects through their official SDKs, which check each reply against their own types.

`chat`, `respond` and `message` send a request twice. They return the plain reply once the stream,
as the SDK's accumulator gathers it, has been seen to add up to it.
"""

import functools
import json
from typing import Any, NamedTuple

from .client import Client, cached_tokens

Json = dict[str, Any]

WEATHER = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": WEATHER}},
    {"type": "function", "function": {"name": "time"}},
]
ROUTES = ["/v1/chat/completions", "/v1/responses", "/v1/messages"]


def user(content: Any) -> Json:
    return {"role": "user", "content": content}


def hermes_call(name: str, arguments: str) -> str:
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def body_for(route: str, text: str, max_tokens: int | None = 1, **fields: Any) -> Json:
    """The least request with this text, on any generating route."""
    if route == "/v1/completions":
        return {"prompt": text, "max_tokens": max_tokens, **fields}
    if route == "/v1/responses":
        return {"input": text, "max_output_tokens": max_tokens, **fields}
    return {"messages": [user(text)], "max_tokens": max_tokens, **fields}


class Outcome(NamedTuple):
    text: str
    reasoning: str
    tokens: int
    prompt_tokens: int
    cached_tokens: int


def outcome(server: Client, route: str, content: str, /, **fields: Any) -> Outcome:
    """The plain reply on any generating route. It is greedy, unless `fields` say otherwise."""
    reply = server.post(route, body_for(route, content, None, temperature=0) | fields)
    usage = reply["usage"]
    if "choices" in reply:
        said = reply["choices"][0].get("message", {"content": reply["choices"][0].get("text")})
        counts = usage["completion_tokens"], usage["prompt_tokens"], cached_tokens(reply)
        return Outcome(said["content"] or "", said.get("reasoning", ""), *counts)
    if "output" in reply:
        parts = [part for item in reply["output"] for part in item.get("content", [])]
        cached = usage["input_tokens_details"]["cached_tokens"]
        prompt_tokens = usage["input_tokens"]
    else:
        parts = reply["content"]
        cached = usage["cache_read_input_tokens"]
        prompt_tokens = usage["input_tokens"] + cached
    text = "".join(part["text"] for part in parts if part["type"] in ("text", "output_text"))
    thoughts = [part for part in parts if part["type"] in ("thinking", "reasoning_text")]
    reasoning = "".join(part.get("thinking", part.get("text")) for part in thoughts)
    return Outcome(text, reasoning, usage["output_tokens"], prompt_tokens, cached)


@functools.cache
def openai_client(server: Client) -> Any:
    import openai

    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key=server.key,
        max_retries=0,
        _strict_response_validation=True,
    )


@functools.cache
def anthropic_client(server: Client) -> Any:
    import anthropic

    return anthropic.Anthropic(
        base_url=server.url, api_key=server.key, max_retries=0, _strict_response_validation=True
    )


def events(server: Client, route: str, body: Json) -> list[Json]:
    """A stream's data. Where an event has a name, it must be its type."""
    answer = server.request("POST", route, body | {"stream": True})
    assert answer.status == 200, answer.body
    parsed = []
    for event in answer.body.decode().split("\n\n"):
        lines = dict(line.split(": ", 1) for line in event.splitlines())
        if lines.get("data", "[DONE]") != "[DONE]":
            parsed.append(json.loads(lines["data"]))
            assert lines.get("event") == parsed[-1].get("type")
    return parsed


def chat(server: Client, messages: Any, **fields: Any) -> Any:
    from openai.lib.streaming.chat import ChatCompletionStreamState

    create = functools.partial(
        openai_client(server).chat.completions.create,
        model="any",
        messages=[user(messages)] if isinstance(messages, str) else messages,
        extra_body={"temperature": 0} | fields,
    )
    reply = create()
    state = ChatCompletionStreamState()
    for chunk in create(stream=True, stream_options={"include_usage": True}):
        state.handle_chunk(chunk)
        if ends := [choice for choice in chunk.choices if choice.finish_reason]:
            # The accumulator does not know this field.
            end = ends[0]
            state.current_completion_snapshot.choices[end.index].stop_reason = end.stop_reason
    streamed = state.current_completion_snapshot
    assert _essence(streamed.to_dict()["choices"]) == _essence(reply.to_dict()["choices"])
    assert _essence(streamed.usage.to_dict()) == _essence(reply.usage.to_dict())
    return reply


def respond(server: Client, items: Any, **fields: Any) -> Any:
    responses = openai_client(server).responses
    request = {"model": "any", "input": items, "extra_body": {"temperature": 0} | fields}
    reply = responses.create(**request)
    with responses.stream(**request) as stream:
        *progress, last = stream
    assert last.type == f"response.{reply.status}"
    assert _essence(last.response.to_dict(warnings=False)) == _essence(reply.to_dict())
    for index, item in enumerate(reply.output):
        deltas = [
            e.delta for e in progress if e.type.endswith(".delta") and e.output_index == index
        ]
        whole = item.to_dict()
        text = whole["content"][0]["text"] if "content" in whole else None
        assert "".join(deltas) == whole.get("arguments", whole.get("input", text))
    return reply


def message(server: Client, messages: Any, **fields: Any) -> Any:
    api = anthropic_client(server).messages
    request = {
        "model": "any",
        "max_tokens": fields.pop("max_tokens", 1000),
        "messages": [user(messages)] if isinstance(messages, str) else messages,
        "extra_body": {"temperature": 0} | fields,
    }
    reply = api.create(**request)
    with api.stream(**request) as stream:
        streamed = stream.get_final_message()
    assert _essence(streamed.to_dict(warnings=False)) == _essence(reply.to_dict())
    return reply


# What differs between two answers to one request, and what the accumulators add.
_INCIDENTAL = {"id", "call_id", "index", "created_at", "completed_at", "parsed", "parsed_arguments"}
_INCIDENTAL |= {"cached_tokens", "input_tokens", "cache_read_input_tokens"}


def _essence(value: Any) -> Any:
    if isinstance(value, list):
        return [_essence(item) for item in value]
    if isinstance(value, dict):
        return {k: _essence(v) for k, v in value.items() if v is not None and k not in _INCIDENTAL}
    return value
