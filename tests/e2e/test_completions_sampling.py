"""The sampling fields, against a calculation from the scripted model's known logits."""

import json
import math
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from tests.e2e.support.scripted import DICE
from tests.e2e.support.server import Server

Json = dict[str, Any]


def penalized(prompt: bytes, output: list[int], fields: Json) -> dict[int, float]:
    repetition = fields.get("repetition_penalty", 1)
    logits = {}
    for token, logit in DICE.items():
        if token in prompt or token in output:
            logit = logit / repetition if logit > 0 else logit * repetition
        logit -= fields.get("presence_penalty", 0) * (token in output)
        logit -= fields.get("frequency_penalty", 0) * output.count(token)
        logits[token] = logit + fields.get("logit_bias", {}).get(token, 0)
    return logits


def probabilities(fields: Json) -> dict[int, float]:
    logits = penalized(b"", [], fields)
    weights = {t: math.exp(logit / fields.get("temperature", 1)) for t, logit in logits.items()}
    ranked = sorted(weights, key=lambda token: -weights[token])
    ranked = [t for t in ranked if weights[t] >= fields.get("min_p", 0) * weights[ranked[0]]]
    if fields.get("top_k", 0) > 0:
        ranked = ranked[: fields["top_k"]]
    needed = fields.get("top_p", 1) * sum(weights[token] for token in ranked)
    kept = ranked[:1]
    while len(kept) < len(ranked) and sum(weights[token] for token in kept) < needed:
        kept.append(ranked[len(kept)])
    return {token: weights[token] / sum(weights[t] for t in kept) for token in kept}


def assert_draws_follow(server: Server, sent: Json, in_force: Json) -> None:
    reply = server.complete("p", n=100, max_tokens=80, seed=1, **sent)
    counts = Counter("".join(choice["text"] for choice in reply["choices"]).encode())
    expected = probabilities(in_force)
    assert set(counts) <= set(expected)
    for token, p in expected.items():
        deviation = math.sqrt(8000 * p * (1 - p))
        assert abs(counts[token] - 8000 * p) <= 4.5 * deviation + 1e-6, chr(token)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"temperature": 0.6},
        {"temperature": 1.5, "top_k": -1},
        {"top_k": 1},
        {"top_k": 3},
        {"top_k": 10**12},
        {"top_p": 0},
        {"top_p": 0.8},
        {"top_p": 0.8, "temperature": 2},
        {"min_p": 0.1},
        {"min_p": 1},
        {"min_p": 0.2, "temperature": 2},
        {"top_k": 3, "top_p": 0.78},
        {"min_p": 0.3, "top_p": 0.78},
        {"logit_bias": {ord("p"): -100, ord("w"): 3.5}, "temperature": 0.8},
        {"logit_bias": {ord("w"): 3.75}, "top_k": 2},
    ],
    ids=str,
)
def test_draws_follow_the_distribution_asked_for(scripted: Server, fields: Json) -> None:
    assert_draws_follow(scripted, fields, fields)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"presence_penalty": 1.9},
        {"frequency_penalty": 0.37},
        {"frequency_penalty": -0.37, "presence_penalty": 2},
        {"repetition_penalty": 7},
        {"repetition_penalty": 0.3, "frequency_penalty": 1.1},
        {
            "repetition_penalty": 1.7,
            "presence_penalty": -0.43,
            "frequency_penalty": 0.29,
            "logit_bias": {ord("v"): 1.3},
        },
    ],
    ids=str,
)
def test_penalties_count_the_right_tokens(scripted: Server, fields: Json) -> None:
    prompt, expected = b"ppvq", []
    for _ in range(48):
        logits = penalized(prompt, expected, fields)
        expected.append(max(logits, key=lambda token: logits[token]))
    reply = scripted.complete(list(prompt), max_tokens=48, temperature=0, n=2, **fields)
    assert [choice["text"] for choice in reply["choices"]] == [bytes(expected).decode()] * 2


def test_a_temperature_next_to_zero_is_greedy(scripted: Server) -> None:
    for temperature in (1e-4, 1e-40):
        reply = scripted.complete("p", temperature=temperature, logit_bias={ord("q"): 100})
        assert reply["choices"][0]["text"] == "q" * 16


def test_the_checkpoints_defaults_apply_where_a_request_is_silent(
    serve: Any, scripted_folder: Path, tmp_path: Path
) -> None:
    defaults = {"temperature": 0.6, "top_k": 3}
    folder = shutil.copytree(scripted_folder, tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"do_sample": True, **defaults}))
    server = serve(folder, "--threads", 1)
    assert_draws_follow(server, {}, defaults)
    assert_draws_follow(server, {"top_k": 0}, {"temperature": 0.6})
