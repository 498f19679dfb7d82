"""The routes beside completions: the model list, tokenizing and the cache."""

import contextlib
from pathlib import Path
from typing import Any

from tests.e2e.support.client import cached_tokens
from tests.e2e.support.scripted import BOS, CONTEXT_LENGTH, HI, PADDING, SPACE
from tests.e2e.support.server import Server


def reused(server: Server, prompt: Any, **fields: Any) -> int:
    return cached_tokens(server.complete(prompt, max_tokens=1, **fields))


def test_the_model_list_gives_the_name_and_the_context(scripted: Server) -> None:
    [model] = scripted.get("/v1/models")["data"]
    assert (model["id"], model["max_model_len"]) == ("org/scripted", CONTEXT_LENGTH)
    assert scripted.get("/v1/models/org/scripted") == model


def test_tokenize_and_detokenize_take_their_options(scripted: Server) -> None:
    reply = scripted.post("/tokenize", {"prompt": "é", "return_token_strs": True})
    assert reply["tokens"] == [BOS, SPACE, 0xC3, 0xA9]
    assert reply["token_strs"] == ["<s>", " ", "bytes:\\xc3", "bytes:\\xa9"]
    assert scripted.post("/tokenize", {"prompt": "", "add_special_tokens": False})["count"] == 0

    body = {"tokens": [BOS, HI, PADDING, 0xC3]}
    assert scripted.post("/detokenize", body)["prompt"] == "<s> hi\ufffd"
    assert (
        scripted.post("/detokenize", body | {"skip_special_tokens": True})["prompt"] == "hi\ufffd"
    )


def test_a_salt_separates_tenants(scripted: Server) -> None:
    prompt = list(b"one prompt that several tenants send")
    salts = [None, "a", "b", "a\0", "A"]
    assert [reused(scripted, prompt, cache_salt=salt) for salt in salts] == [0] * 5
    assert [reused(scripted, prompt, cache_salt=salt) for salt in salts] == [35] * 5
    assert reused(scripted, [prompt, prompt], n=3) == 2 * 35


def test_the_status_counts_pages_as_they_are_used_cached_and_freed(
    serve: Any, scripted_folder: Path
) -> None:
    server = serve(scripted_folder, "--page-size", 4, "--threads", 1)

    def pages() -> tuple[int, int, int]:
        [group] = server.get("/v1/cache/status")["groups"]
        assert (group["kind"], group["window"]) == ("full", None)
        return group["used_pages"], group["cached_pages"], group["free_pages"]

    total = pages()[2]
    assert pages() == (0, 0, total)
    assert reused(server, [1] * 10) == 0
    assert pages() == (0, 3, total - 3)
    assert server.post("/flush_cache") == {"status": "flushed"}
    assert pages() == (0, 0, total)
    assert reused(server, [1] * 10) == 0

    with contextlib.closing(server.stream([2] * 40, max_tokens=CONTEXT_LENGTH)) as stream:
        next(stream)
        used, cached, free = pages()
    assert used >= 10
    assert (cached, used + cached + free) == (3, total)


def test_a_flush_leaves_a_running_request_unharmed(scripted: Server) -> None:
    fields = {"max_tokens": CONTEXT_LENGTH, "seed": 3}
    text = ""
    with contextlib.closing(scripted.stream("p", **fields)) as stream:
        for _ in range(20):
            scripted.post("/flush_cache")
            text += "".join(next(stream)["choices"][0]["text"] for _ in range(50))
        assert scripted.get("/v1/cache/status")["running"] == 1
    assert scripted.complete("p", max_tokens=1000, seed=3)["choices"][0]["text"] == text
    assert scripted.get("/v1/cache/status")["integrity_failures"] == 0
