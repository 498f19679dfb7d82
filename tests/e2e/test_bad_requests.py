"""Whatever a client sends wrong gets a 4xx in OpenAI's shape that says what was wrong."""

import json
import random
from typing import Any

import pytest

from tests.e2e.support.client import Response
from tests.e2e.support.scripted import CONTEXT_LENGTH, VOCAB_SIZE
from tests.e2e.support.server import Server

Json = dict[str, Any]


def error_of(response: Response, status: int = 400) -> Json:
    assert response.status == status, response.body[:300]
    assert response.headers["Content-Type"] == "application/json"
    error: Json = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert error["type"] == "invalid_request_error"
    assert len(error["message"]) < 1000
    return error


def refusal(server: Server, **fields: Any) -> Json:
    return error_of(server.request("POST", "/v1/completions", {"prompt": "p", **fields}))


WRONG: dict[str, list[Any]] = {
    "prompt": [None, 5, {}, [], [[]], [None], [1, "a"], ["a", 1], [1.5], [[[1]]], [True]],
    "model": [5],
    "max_tokens": [-2, 1.5, "16", True, []],
    "min_tokens": [-1, 17],
    "n": [0, 129, "2"],
    "best_of": [0, 2],
    "temperature": [-0.1, 1e300, "hot", True],
    "top_p": [-0.1, 1.1],
    "top_k": [-2, 0.5],
    "min_p": [-0.1, 1.1],
    "presence_penalty": [-2.1, 2.1],
    "frequency_penalty": [-2.1, 2.1],
    "repetition_penalty": [0, -1],
    "seed": ["7", 0.5, 2**64],
    "logprobs": [-1, 21, True],
    "logit_bias": [[1], {"a": 1}, {"": 1}, {"01": 1}, {"9" * 30: 1}, {"1": 101}, {"1": None}],
    "stop": [5, [5], [None], {}],
    "stop_token_ids": [5, ["a"]],
    "stream_options": [5, {"include_usage": 1}],
    "cache_salt": [5],
    "suffix": ["end"],
    "prompt_logprobs": [-1, 21],
    "guided_regex": [5],
    "response_format": ["json", {"type": "yaml"}],
    "bad_words": ["a", [1]],
    "allowed_token_ids": [["a"]],
    "truncate_prompt_tokens": [0, -2],
    "thinking_token_budget": [-2],
    **{flag: ["true", 1] for flag in ["stream", "echo", "ignore_eos", "return_token_ids"]},
}


@pytest.mark.parametrize("field", WRONG)
def test_a_wrong_field_is_named(scripted: Server, field: str) -> None:
    for value in WRONG[field]:
        error = refusal(scripted, **{"stream": True, field: value})
        assert error["param"].startswith(field), value
        assert f"'{error['param']}'" in error["message"], value


@pytest.mark.parametrize("token", [-1, VOCAB_SIZE, 2**32])
def test_a_token_id_outside_the_vocabulary_is_named(scripted: Server, token: int) -> None:
    before = scripted.get("/v1/cache/status")["prompt_tokens"]
    for fields in [
        {"prompt": [1, token]},
        {"prompt": [[1], [token]]},
        {"logit_bias": {token: 1}},
        {"stop_token_ids": [token]},
    ]:
        assert f" {token}" in refusal(scripted, **fields)["message"]
    detokenized = scripted.request("POST", "/detokenize", {"tokens": [token]})
    assert f" {token}" in error_of(detokenized)["message"]
    assert scripted.get("/v1/cache/status")["prompt_tokens"] == before


def test_too_long_a_prompt_gets_both_numbers(scripted: Server) -> None:
    error = refusal(scripted, prompt=["short", "p" * 200_000], stream=True)
    assert (error["param"], error["code"]) == ("prompt", "context_length_exceeded")
    assert f"maximum context length is {CONTEXT_LENGTH} tokens" in error["message"]
    assert "200002 tokens" in error["message"]


AT_THE_LIMIT = {
    "prompt": (1024, lambda size: ["p"] * size),
    "n": (128, lambda size: size),
    "logprobs": (20, lambda size: size),
    "stop": (64, lambda size: [f"x{i}" for i in range(size)]),
    "stop_token_ids": (256, lambda size: list(range(size))),
    "cache_salt": (1024, lambda size: "s" * size),
}


@pytest.mark.parametrize("field", AT_THE_LIMIT)
def test_a_field_may_reach_its_limit_but_not_pass_it(scripted: Server, field: str) -> None:
    limit, of_size = AT_THE_LIMIT[field]
    body = {"prompt": "p", "max_tokens": 1, field: of_size(limit)}
    assert scripted.request("POST", "/v1/completions", body).status == 200
    error = refusal(scripted, **{field: of_size(limit + 1)})
    assert error["param"] == field
    assert str(limit) in error["message"]


TOO_MUCH = {
    "stop string": ({"stop": "x" * 1025}, 1024),
    "biases": ({"logit_bias": dict.fromkeys(range(8193), 0)}, 8192),
    "choices": ({"prompt": ["p"] * 9, "n": 128}, 1024),
    "prompt bytes": ({"prompt": "p" * (64 * CONTEXT_LENGTH)}, CONTEXT_LENGTH),
    "prompt tokens": ({"prompt": "p" * 70_000, "n": 128}, 2**23),
    "scored tokens": ({"n": 128, "max_tokens": 10_000, "logprobs": 0}, 2**20),
    "logprobs": ({"n": 128, "max_tokens": 4000, "logprobs": 20}, 2**23),
    "echoed bytes": ({"prompt": ["</s>" * 70_000] * 2, "n": 128, "echo": True}, 2**26),
    "JSON values": ({"other": [0] * 2**21}, 2**21),
    "JSON depth": ({"other": json.loads("[" * 64 + "]" * 64)}, 64),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_a_request_past_a_limit_is_told_the_limit(scripted: Server, name: str) -> None:
    fields, limit = TOO_MUCH[name]
    assert f" {limit}" in refusal(scripted, **fields)["message"]


@pytest.mark.parametrize("path", ["/v1/completions", "/tokenize", "/detokenize"])
def test_a_body_that_is_no_json_object_is_refused(scripted: Server, path: str) -> None:
    bodies = [b"", b"[]", b"null", b'{"prompt": "p"', b'{"prompt": "p",}', b"{'prompt': 'p'}"]
    bodies += [b'{"prompt": "\xff"}', b'{"prompt": "p"}\0}']
    bodies += [] if path == "/tokenize" else [b'{"prompt": "\\ud800"}']
    bodies += [b'{"n": NaN}', b'{"n": 1e999}', b"[" * 100_000, b"]" * 99 + b"[" * 99]
    bodies += ['{"prompt": "p"}'.encode("utf-16"), b'"' + b"\xc3\xa9" * 5000]
    for body in bodies:
        assert "The body" in error_of(scripted.request("POST", path, body))["message"], body[:20]


def test_a_body_with_a_bom_and_crlf_is_the_same_request(scripted: Server) -> None:
    body = '{\r\n\t"prompt": "1"\r\n}\r\n'.encode("utf-8-sig")
    assert scripted.post("/v1/completions", body)["choices"][0]["text"] == "a END b"


def test_line_breaks_are_limited_only_in_a_run(scripted: Server) -> None:
    indented = json.dumps({"tokens": [0x70] * 70_000}, indent="\t").encode()
    assert scripted.post("/detokenize", indented)["prompt"] == "p" * 70_000
    blank = b"\n" * 65_537 + b"{}"
    assert " 65536" in error_of(scripted.request("POST", "/detokenize", blank))["message"]


def test_unknown_routes_and_methods(scripted: Server) -> None:
    assert "/v2/nothing" in error_of(scripted.request("GET", "/v2/nothing"), 404)["message"]
    for method, path, allowed in [("GET", "/flush_cache", "POST"), ("PUT", "/health", "GET, HEAD")]:
        response = scripted.request(method, path)
        assert error_of(response, 405)["code"] == "method_not_allowed"
        assert response.headers["Allow"] == allowed


def test_no_mix_of_fields_causes_a_server_error(scripted: Server) -> None:
    values = [None, True, False, 0, 1, 2, -1, 0.5, 1e-30, 0.01, 100, "", "p", "1", [], [1], ["p"]]
    values += [[[49], "2"], {}, {"49": 100}, {"include_usage": True}]
    fields = [name for name in WRONG if name != "max_tokens"]
    rng = random.Random(1)
    body: Json = {"prompt": "p", "max_tokens": 3}
    accepted = 0
    # Each accepted change stays, so the walk reaches requests that set every field at once.
    for _ in range(1000):
        changed = body | {rng.choice(fields): rng.choice(values)}
        response = scripted.request("POST", "/v1/completions", changed)
        if response.status == 200:
            assert b'"error"' not in response.body, changed
            body, accepted = changed, accepted + 1
        else:
            error = error_of(response)
            assert error["param"] or "together allow no next token" in error["message"], changed
    assert accepted > 100
