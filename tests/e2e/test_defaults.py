"""What applies where a request says nothing: the mild cut-off, the flags and the checkpoint's."""

import json

import pytest

from tests.e2e.support.dialects import ROUTES, outcome, user
from tests.e2e.support.parrot import Parrot
from tests.e2e.support.server import ServerExited

MILD = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
WHOLE = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
EVERY_ROUTE = ["/v1/completions", *ROUTES]


def rolls(server, route, **fields):
    return outcome(
        server, route, "Roll.", **{"temperature": None} | fields, seed=1, max_tokens=300
    ).text


def parrot_with(folder, generation, *flags, chat_format="hermes"):
    (folder / "generation_config.json").write_text(json.dumps(generation))
    return Parrot(folder, chat_format, *flags)


@pytest.mark.parametrize("route", ROUTES)
def test_a_chat_that_sets_no_sampling_gets_a_mild_cut_off(hermes, route):
    assert rolls(hermes, route) == rolls(hermes, route, **MILD) != rolls(hermes, route, **WHOLE)
    assert "w" in rolls(hermes, route, **WHOLE) and "w" not in rolls(hermes, route)


@pytest.mark.parametrize("route", ROUTES)
def test_a_chat_that_sets_one_gets_exactly_that(hermes, route):
    for field in [{"temperature": 1}, {"top_k": 7}, {"presence_penalty": 0}, {"top_p": 0.99}]:
        assert rolls(hermes, route, **field) == rolls(hermes, route, **WHOLE | field)


def test_a_completion_samples_the_whole_distribution(hermes):
    assert rolls(hermes, "/v1/completions") == rolls(hermes, "/v1/completions", **WHOLE)
    assert (
        "Defaults: temperature 0.8, top_k 40, top_p 0.95, min_p 0.05 for a chat that sets no "
        "sampling, else temperature 1\n"
    ) in hermes.output()


def test_flags_replace_the_checkpoints_values_and_a_request_replaces_both(hermes, tmp_path):
    flags = ["--top-k", 5, "--top-p", 0.99, "--min-p", 0.01, "--repetition-penalty", 1.01]
    both = {"temperature": 2, "top_k": 5, "top_p": 0.99, "min_p": 0.01, "repetition_penalty": 1.01}
    with parrot_with(tmp_path, {"temperature": 2, "top_k": 2}, *flags) as server:
        for route in EVERY_ROUTE:
            assert rolls(server, route) == rolls(hermes, route, **both)
            assert rolls(server, route, top_k=3) == rolls(hermes, route, **both | {"top_k": 3})
        line = "Defaults: temperature 2, top_k 5, top_p 0.99, min_p 0.01, repetition_penalty 1.01\n"
        assert line in server.output()


def test_a_temperature_of_one_turns_the_cut_off_off(hermes, tmp_path):
    config = tmp_path / "oriel.toml"
    config.write_text("temperature = 1.0")
    with Parrot(tmp_path, "hermes", "--config", config) as server:
        assert rolls(server, ROUTES[0]) == rolls(hermes, ROUTES[0], **WHOLE)


def test_the_checkpoints_limit_is_a_default_and_the_flags_is_a_cap(tmp_path):
    with parrot_with(tmp_path, {"max_new_tokens": 5}, "--max-output-tokens", 9) as server:
        for route in EVERY_ROUTE:
            made = [outcome(server, route, "Roll.", max_tokens=n).tokens for n in (None, 7, 99, -1)]
            assert made == [5, 7, 9, 9]
        assert "; max_tokens 5; at most 9 tokens of output\n" in server.output()


def test_suppressed_tokens_are_never_sampled(tmp_path):
    with parrot_with(tmp_path, {"suppress_tokens": [ord("p"), ord("q"), 10**6]}) as server:
        for route in EVERY_ROUTE:
            reply = outcome(server, route, "Roll.", max_tokens=4, logit_bias={ord("p"): 100})
            assert reply.text == "rrrr"


def test_default_template_variables_give_way_to_the_requests(xml, tmp_path):
    off = {"enable_thinking": False}
    question = [user("?")]
    with Parrot(tmp_path, "xml", "--chat-template-kwargs", json.dumps(off)) as server:
        without = xml.prompt(question, chat_template_kwargs=off)
        assert server.prompt(question) == without != xml.prompt(question)
        assert server.prompt(question, chat_template_kwargs={"other": 1}) == without
        for fields in [{"chat_template_kwargs": {"enable_thinking": True}}, {"think": True}]:
            assert server.prompt(question, **fields) == xml.prompt(question, **fields) != without


@pytest.mark.parametrize(
    ("flag", "value"), [("--top-p", 2), ("--temperature", "nan"), ("--chat-template-kwargs", "[]")]
)
def test_a_wrong_default_stops_the_start(serve, scripted_folder, flag, value):
    with pytest.raises(ServerExited, match=f"{flag} must be"):
        serve(scripted_folder, flag, value)
