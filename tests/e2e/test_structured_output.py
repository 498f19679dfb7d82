"""A model with random weights, which knows nothing of JSON, is held to each schema."""

import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.e2e.support.client import HttpError
from tests.e2e.support.scripted import EOS, write_scripted_checkpoint
from tests.e2e.support.server import Server
from tests.text.grammar.schemas import SCHEMAS, check_reply

CLOSING = {ord(char): 3.5 for char in '"}],:@.'} | {EOS: 3}


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    folder = write_scripted_checkpoint(tmp_path_factory.mktemp("random"))
    random = np.random.default_rng(0)
    weights = load_file(folder / "model.safetensors")
    for name, weight in weights.items():
        if weight.ndim == 2:
            weights[name] = random.normal(0, 0.1, weight.shape).astype(np.float32)
    save_file(weights, folder / "model.safetensors")
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% endfor %}"
    )
    with Server(folder, "--threads", 1, "--kv-cache-size", "256MiB") as server:
        yield server


def choices(server: Server, schema: Any, **fields: Any) -> Any:
    request = {
        "messages": [{"role": "user", "content": "hi"}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}},
        "logit_bias": CLOSING,
        "max_tokens": 500,
        "seed": 1,
    }
    return server.post("/v1/chat/completions", request | fields)["choices"]


def test_nearly_every_generation_stops_and_all_that_stop_validate(server: Server) -> None:
    schemas = [schema for schema in SCHEMAS if isinstance(schema, dict)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda schema: choices(server, schema, n=10), schemas))
    stopped = 0
    for schema, result in zip(schemas, results, strict=True):
        for choice in result:
            if choice["finish_reason"] == "stop":
                check_reply(choice["message"]["content"], schema)
                stopped += 1
    print(f"{stopped} of {10 * len(schemas)} stopped")
    assert len(schemas) >= 100
    assert stopped >= 0.95 * 10 * len(schemas)


def test_neither_min_tokens_nor_a_bias_overrules_a_schema(server: Server) -> None:
    bias = {ord("x"): 100, ord("u"): -100, EOS: -100}
    (choice,) = choices(server, {"const": True}, min_tokens=50, logit_bias=bias)
    assert (choice["message"]["content"], choice["finish_reason"]) == ("true", "stop")


def test_a_random_model_writes_no_undeclared_key_and_no_idle_white_space(server: Server) -> None:
    schema = {"type": "object", "properties": {name: {"type": "boolean"} for name in "abc"}}
    bias = dict.fromkeys(map(ord, " \t\r\n"), 20) | {ord(","): 10}
    orders = set()
    for choice in choices(server, schema | {"required": ["a", "b", "c"]}, n=10, logit_bias=bias):
        content = choice["message"]["content"]
        assert choice["finish_reason"] == "stop"
        assert not re.search(r"\r|\n\s*\n|\s{10}", content)
        orders.add(tuple(json.loads(content)))
    assert {frozenset(keys) for keys in orders} == {frozenset("abc")}
    assert len(orders) > 1


def test_a_stop_string_does_not_cut_the_json(server: Server) -> None:
    (choice,) = choices(server, {"const": "one END two"}, stop=["END"])
    assert (choice["message"]["content"], choice["finish_reason"]) == ('"one END two"', "stop")


def test_a_keyword_that_cannot_be_enforced_is_a_400_that_names_it(server: Server) -> None:
    with pytest.raises(HttpError, match=r"HTTP 400.*unevaluatedItems at #/properties/tags"):
        choices(server, {"properties": {"tags": {"unevaluatedItems": False}}})
