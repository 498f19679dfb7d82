"""POST /v1/completions on the wire, with a model that says what each test needs it to."""

import json
import math
import struct
import subprocess
from collections.abc import Iterable
from typing import Any

import pytest

from tests.e2e.support.scripted import (
    A_E,
    BOS,
    CONTEXT_LENGTH,
    D_B,
    EOS,
    HI,
    PADDING,
    SCRIPTS,
    SPACE,
    cue,
    logits_after,
)
from tests.e2e.support.server import Server

Json = dict[str, Any]
WORDS = cue("words")


def add_up(chunks: Iterable[Json]) -> list[Json]:
    """The choices of a stream, as a plain reply would give them."""
    choices: dict[int, Json] = {}
    for part in (part for chunk in chunks for part in chunk["choices"]):
        whole = choices.setdefault(part["index"], part)
        if whole is part:
            continue
        assert whole["finish_reason"] is None, "nothing follows a choice's end"
        whole.update(finish_reason=part["finish_reason"], stop_reason=part["stop_reason"])
        for name in {"text", "token_ids"} & set(part):
            whole[name] += part[name]
        for name, items in (part["logprobs"] or {}).items():
            whole["logprobs"][name] += items
    return [choices[index] for index in sorted(choices)]


def both_ways(server: Server, prompt: Any, **fields: Any) -> Json:
    """The plain reply, once the stream has been seen to add up to it."""
    reply = server.complete(prompt, **fields)
    chunks = list(server.stream(prompt, stream_options={"include_usage": True}, **fields))
    assert add_up(chunks) == reply["choices"]
    for count in ("prompt_tokens", "completion_tokens", "total_tokens"):
        assert chunks[-1]["usage"][count] == reply["usage"][count]
    return reply


def outcome(server: Server, prompt: Any, **fields: Any) -> tuple[str, str, Any, int]:
    reply = both_ways(server, prompt, **fields)
    [choice] = reply["choices"]
    tokens = reply["usage"]["completion_tokens"]
    return choice["text"], choice["finish_reason"], choice["stop_reason"], tokens


def texts_of_stream(server: Server, prompt: Any, **fields: Any) -> list[str]:
    return [chunk["choices"][0]["text"] for chunk in server.stream(prompt, **fields)]


def logprob(previous: int, token: int) -> float:
    logits = logits_after(previous)
    return logits[token] - math.log(sum(map(math.exp, logits)))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ("a END b", "stop", None, 4)),
        ({"max_tokens": 0}, ("", "length", None, 0)),
        ({"max_tokens": 2}, ("a EN", "length", None, 2)),
        ({"max_tokens": 2.0}, ("a EN", "length", None, 2)),
        ({"max_tokens": 4}, ("a END b", "stop", None, 4)),
        ({"max_tokens": 10**30}, ("a END b", "stop", None, 4)),
        ({"stop": "END"}, ("a ", "stop", "END", 3)),
        ({"stop": ["b", "END", ""]}, ("a ", "stop", "END", 3)),
        ({"stop": "END", "max_tokens": 2}, ("a EN", "length", None, 2)),
        ({"stop": "END", "max_tokens": 3}, ("a ", "stop", "END", 3)),
        ({"stop": "b!"}, ("a END b", "stop", None, 4)),
        ({"stop": "1a", "echo": True}, ("1a END b", "stop", None, 4)),
        ({"stop": "END", "include_stop_str_in_output": True}, ("a END", "stop", "END", 3)),
        ({"stop": ["E", "b"], "min_tokens": 2}, ("a END ", "stop", "b", 3)),
        ({"stop_token_ids": [D_B]}, ("a EN", "stop", D_B, 3)),
        ({"stop_token_ids": [ord("z")], "ignore_eos": True}, ("a END b", "stop", ord("z"), 5)),
        ({"ignore_eos": True}, ("a END b" + "z" * 12, "length", None, 16)),
        ({"min_tokens": 3}, ("a END b", "stop", None, 4)),
        (dict.fromkeys(["stop", "n", "seed", "logprobs", "suffix"]), ("a END b", "stop", None, 4)),
        ({"user": "u", "best_of": 1, "unheard_of": [1]}, ("a END b", "stop", None, 4)),
    ],
    ids=str,
)
def test_where_a_choice_ends(scripted: Server, fields: Json, expected: tuple[Any, ...]) -> None:
    assert outcome(scripted, WORDS, **fields) == expected


def test_no_chunk_shows_the_start_of_a_stop_string(scripted: Server) -> None:
    assert texts_of_stream(scripted, WORDS, stop="END") == ["a ", "", ""]
    assert texts_of_stream(scripted, WORDS, stop="END", max_tokens=2) == ["a ", "EN"]


@pytest.mark.parametrize(("stop", "before"), [(EOS, 3), (ord("N"), 1)])
def test_min_tokens_bans_stop_tokens_until_then(scripted: Server, stop: int, before: int) -> None:
    # With the stop token banned, the bias makes the model start over.
    fields = {"temperature": 0, "logit_bias": {A_E: 1}, "return_token_ids": True}
    reply = both_ways(scripted, WORDS, min_tokens=before + 1, stop_token_ids=[stop], **fields)
    lap = SCRIPTS["words"][1 : 1 + before]
    assert reply["choices"][0]["token_ids"] == [*lap, *lap, stop]


def test_chunks_hold_whole_characters(scripted: Server) -> None:
    assert texts_of_stream(scripted, cue("emoji")) == ["", "", "", "🙂", ""]
    assert outcome(scripted, cue("emoji"), stop="🙂") == ("", "stop", "🙂", 4)
    assert outcome(scripted, cue("emoji"), max_tokens=3)[:2] == ("\ufffd", "length")
    assert outcome(scripted, cue("invalid"))[:2] == ("\ufffd!", "stop")


def test_no_character_can_break_an_event(scripted: Server) -> None:
    assert outcome(scripted, cue("escapes"), logprobs=1)[0] == '\u2028"\\\n\r\0'
    body = {"prompt": cue("escapes"), "stream": True}
    lines = scripted.request("POST", "/v1/completions", body).body.decode().splitlines()
    assert [line[:6] for line in lines] == ["data: ", ""] * 10


def test_special_and_padding_tokens_have_no_text(scripted: Server) -> None:
    assert outcome(scripted, cue("specials"))[0] == " hi"
    assert outcome(scripted, cue("specials"), skip_special_tokens=False)[0] == "<s> hi"


@pytest.mark.parametrize(
    ("prompt", "ids", "echoed"),
    [
        ("é 1", [[BOS, SPACE, 0xC3, 0xA9, SPACE, 0x31]], ["é 1"]),
        (["1", "x1"], [[BOS, SPACE, 0x31], [BOS, SPACE, 0x78, 0x31]], ["1", "x1"]),
        ([0x78, HI, 0x31], [[0x78, HI, 0x31]], ["x hi1"]),
        ([[0x31], [BOS, 0x31]], [[0x31], [BOS, 0x31]], ["1", "<s>1"]),
    ],
)
def test_each_form_of_prompt(
    scripted: Server, prompt: Any, ids: list[list[int]], echoed: list[str]
) -> None:
    reply = both_ways(scripted, prompt, echo=True, max_tokens=1, return_token_ids=True)
    choices = reply["choices"]
    assert [choice["index"] for choice in choices] == list(range(len(ids)))
    assert [choice["prompt_token_ids"] for choice in choices] == ids
    assert [choice["token_ids"] for choice in choices] == [[A_E]] * len(ids)
    assert [choice["text"] for choice in choices] == [text + "a E" for text in echoed]
    assert reply["usage"]["prompt_tokens"] == sum(map(len, ids))


def test_each_prompts_choices_are_adjacent(scripted: Server) -> None:
    reply = both_ways(scripted, [WORDS, cue("emoji")], n=2, echo=True, logprobs=0)
    assert [choice["text"] for choice in reply["choices"]] == ["1a END b"] * 2 + ["2🙂"] * 2
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (2, 18)


def test_seeded_choices_are_independent_and_repeat(scripted: Server) -> None:
    def texts(prompt: Any = "p", **fields: Any) -> list[str]:
        return [c["text"] for c in scripted.complete(prompt, max_tokens=40, **fields)["choices"]]

    reply = both_ways(scripted, "p", n=3, seed=7, max_tokens=40)
    seven = [choice["text"] for choice in reply["choices"]]
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (3, 120)
    assert texts(n=3, seed=7) == seven
    assert texts(["other", "p"], seed=7)[1] == seven[0]
    others = texts(seed=8) + texts(seed=-7) + texts(seed=7 + 2**32) + texts(seed=7 + 2**63)
    fresh = texts(["p", "p"], n=2) + texts() + texts(seed=-1) + texts(seed=-1)
    assert len({*seven, *others, *fresh}) == 14


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_echo_scores_the_prompt_too(scripted: Server, max_tokens: int) -> None:
    reply = both_ways(scripted, "pq é1", echo=True, logprobs=1, max_tokens=max_tokens, n=2)
    count = 8 + max_tokens
    ids = [BOS, SPACE, *b"pq", SPACE, *"é1".encode(), A_E][:count]
    labels = ["<s>", " ", "p", "q", " ", "bytes:\\xc3", "bytes:\\xa9", "1", "a E"][:count]
    first, second = (choice["logprobs"] for choice in reply["choices"])
    assert first == second
    assert first["tokens"] == labels
    assert first["text_offset"] == [0, 0, 0, 1, 2, 3, 3, 4, 5][:count]
    assert first["token_logprobs"][0] is None
    assert first["token_logprobs"][1:] == pytest.approx(list(map(logprob, ids, ids[1:])), abs=1e-5)
    assert first["top_logprobs"][0] is None
    assert [list(top) for top in first["top_logprobs"][2:4]] == [["p"], ["p", "q"]]
    assert len(first["top_logprobs"]) == count


def test_a_prompt_of_one_token_has_nothing_to_score(scripted: Server) -> None:
    [choice] = both_ways(scripted, WORDS, echo=True, logprobs=5, max_tokens=0)["choices"]
    assert choice["logprobs"]["token_logprobs"] == choice["logprobs"]["top_logprobs"] == [None]


def test_logprobs_are_the_models_own_and_list_the_likeliest_first(scripted: Server) -> None:
    fields = {"temperature": 0.5, "top_k": 1, "logit_bias": {ord("w"): 50}, "max_tokens": 2}
    [choice] = both_ways(scripted, "p", logprobs=3, **fields)["choices"]
    assert (choice["text"], choice["logprobs"]["text_offset"]) == ("ww", [0, 1])
    for top in choice["logprobs"]["top_logprobs"]:
        assert list(top) == list("pqrw")
        assert top == pytest.approx({c: logprob(ord("p"), ord(c)) for c in "pqrw"}, abs=1e-5)


def test_tokens_with_the_same_text_are_told_apart(scripted: Server) -> None:
    def top(**fields: Any) -> list[str]:
        reply = scripted.complete(cue("specials"), max_tokens=1, logprobs=1, **fields)
        return list(reply["choices"][0]["logprobs"]["top_logprobs"][0])

    assert top(return_tokens_as_token_ids=True) == [f"token_id:{PADDING}"]
    assert top(logit_bias={PADDING - 1: 100}) == [f"token_id:{PADDING}", ""]


def test_logprobs_have_the_digits_to_round_trip(scripted: Server) -> None:
    def nearest_float(value: float) -> float:
        return struct.unpack("f", struct.pack("f", value))[0]

    reply = scripted.complete("p", max_tokens=1, logprobs=8)
    for label, value in reply["choices"][0]["logprobs"]["top_logprobs"][0].items():
        bits = nearest_float(value)
        spellings = (float(f"{bits:.{digits}g}") for digits in range(1, 10))
        assert value == next(s for s in spellings if nearest_float(s) == bits)
        assert value == pytest.approx(logprob(ord("p"), ord(label)), abs=1e-6)


def test_usage_is_streamed_only_when_asked_for(scripted: Server) -> None:
    def counts(**options: bool) -> list[int | None]:
        chunks = list(scripted.stream(WORDS, max_tokens=6, ignore_eos=True, stream_options=options))
        assert [len(chunk["choices"]) for chunk in chunks] == [1] * 6 + [0] * bool(options)
        assert len({chunk["id"] for chunk in chunks}) == 1
        return [chunk["usage"] and chunk["usage"]["completion_tokens"] for chunk in chunks]

    assert counts() == [None] * 6
    assert counts(include_usage=True) == [None] * 6 + [6]
    assert counts(include_usage=True, continuous_usage_stats=True) == [1, 2, 3, 4, 5, 6, 6]


def test_max_tokens_is_clamped_to_the_context(serve: Any, scripted_folder: Any) -> None:
    server = serve(scripted_folder, "--max-seq-len", 32, "--threads", 1)
    for limits in ({"max_tokens": CONTEXT_LENGTH}, {"max_tokens": 9, "min_tokens": 9}):
        assert outcome(server, [0x70] * 30, seed=1, **limits)[1:] == ("length", None, 2)
    assert outcome(server, [0x70] * 32, max_tokens=0, echo=True, logprobs=0)[0] == "p" * 32
    assert server.request("POST", "/v1/completions", {"prompt": [0x70] * 32}).status == 400


def test_curl_needs_no_options(scripted: Server) -> None:
    def curl(body: Json, *options: str) -> str:
        command = ["curl", "-sS", "--noproxy", "*", *options, f"{scripted.url}/v1/completions"]
        text = json.dumps(body)
        return subprocess.check_output([*command, "-d", "@-"], input=text, text=True, timeout=60)

    # Past a megabyte, curl asks for leave to send the body.
    for extra in [{}, {"padding": "x" * (2 << 20)}]:
        reply = json.loads(curl({"prompt": "1", **extra}, "--expect100-timeout", "100"))
        assert (reply["object"], reply["model"]) == ("text_completion", "org/scripted")
        assert reply["choices"][0]["text"] == "a END b"
    for version in ["--http1.0", "--http1.1", "--http2"]:
        *events, done, rest = curl({"prompt": "1", "stream": True}, version).split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        assert add_up(json.loads(event[6:]) for event in events) == reply["choices"]
