"""No field that would change the answer is dropped: it is honoured, or refused with advice."""

import json
import os
import shutil

import pytest

from tests.e2e.support.dialects import (
    ROUTES,
    TOOLS,
    anthropic_client,
    body_for,
    chat,
    hermes_call,
    message,
    respond,
    user,
)
from tests.e2e.support.dialects import outcome as ask
from tests.e2e.support.parrot import Parrot
from tests.e2e.support.scripted import cue

CHAT, RESPONSES, MESSAGES = ROUTES
EVERY_ROUTE = ["/v1/completions", *ROUTES]
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


def refusal(server, route, **fields):
    answer = server.request("POST", route, body_for(route, "Hi") | fields)
    assert answer.status == 400, fields
    return answer.json()["error"]["message"]


def assert_prompt_is(server, route, fields, messages, **chat_fields):
    """The request's prompt is that of this chat: it has its length, and is found in its cache."""
    salt = {"cache_salt": os.urandom(8).hex()}
    first = ask(server, CHAT, "", **{"messages": messages} | chat_fields | salt, max_tokens=0)
    second = ask(server, route, "", **fields | salt, max_tokens=0)
    assert (second.prompt_tokens, second.cached_tokens + 1) == (first.prompt_tokens,) * 2


@pytest.mark.parametrize("route", EVERY_ROUTE)
def test_the_token_limit_has_every_spelling(hermes, route):
    names = ["max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens"]
    for name in [*names, "n_predict"]:
        for limit in (0, 3):
            assert ask(hermes, route, "Roll.", **{name: limit}).tokens == limit


@pytest.mark.parametrize("route", EVERY_ROUTE)
def test_a_limit_of_minus_one_is_none(hermes, route):
    reply = ask(hermes, route, "Roll.", max_tokens=-1, min_tokens=40, stop="p")
    assert reply.tokens == 41


@pytest.mark.parametrize("route", EVERY_ROUTE)
def test_stops_and_penalties_have_every_spelling(hermes, route):
    def text(**fields):
        return ask(hermes, route, "Roll.", max_tokens=6, **fields).text

    assert text() == "pppppp"
    assert text(stop=["pp"]) == text(stop_sequences=["pp"]) == ""
    assert text(stop="pp", no_stop_trim=True) == "pp"
    assert text(repeat_penalty=50) == text(repetition_penalty=50) != text()


NEUTRAL_OR_NOT = {
    "stop_regex": ([], "a+"),
    "mirostat": (0, 2),
    "typical_p": (1.0, 0.9),
    "dry_multiplier": (0.0, 0.8),
    "xtc_probability": (0, 0.5),
    "top_n_sigma": (-1, 1),
    "logits_processors": ([], ["my.processor"]),
    "custom_logit_processor": ("", "{}"),
    "best_of": (1, 2),
    "modalities": (["text"], ["text", "audio"]),
    "use_beam_search": (False, True),
    "separate_reasoning": (True, False),
    "lora_path": (None, "adapter"),
    "logprob_token_ids": ([], [1]),
    "thread": (None, {"type": "create"}),
    "compaction": (None, {"type": "summarize"}),
    "mcp_servers": ([], [{"type": "url"}]),
    "moderation": (None, {"model": "m"}),
}


@pytest.mark.parametrize("route", EVERY_ROUTE)
def test_what_oriel_lacks_is_refused_unless_it_is_neutral(hermes, route):
    hermes.post(route, body_for(route, "Hi") | {k: v[0] for k, v in NEUTRAL_OR_NOT.items()})
    for name, (_, value) in NEUTRAL_OR_NOT.items():
        assert f"'{name}'" in refusal(hermes, route, **{name: value})
    hermes.post(route, body_for(route, "Hi", repeat_last_n=64, mirostat_tau=5))
    assert "'repeat_last_n'" in refusal(hermes, route, repeat_last_n=64, repeat_penalty=1.1)


@pytest.mark.parametrize(
    ("route", "fields", "advice"),
    [
        (CHAT, {"system": "Be brief."}, "as a system message"),
        (CHAT, {"previous_response_id": "resp_1"}, "whole conversation"),
        (RESPONSES, {"messages": [user("Hi")]}, "'input'"),
        (MESSAGES, {"instructions": "Be brief."}, "as a system message"),
        (MESSAGES, {"logprobs": True}, "/v1/chat/completions"),
        ("/v1/completions", {"tools": TOOLS}, "/v1/chat/completions"),
        ("/v1/completions", {"top_logprobs": 2}, "'logprobs'"),
        (RESPONSES, {"input": [{"type": "dream"}]}, "the type 'dream'"),
        (RESPONSES, {"input": [{"type": "compaction", "encrypted_content": "gAAA"}]}, "summary"),
        (RESPONSES, {"tools": [{"type": "computer"}]}, "as a function"),
        (MESSAGES, {"tools": [{"type": "function", "function": {}}]}, "'input_schema'"),
        (MESSAGES, {"context_management": {"edits": [{"type": "compact_1"}]}}, "'truncation'"),
    ],
)
def test_another_routes_field_is_refused_with_the_right_one(hermes, route, fields, advice):
    assert advice in refusal(hermes, route, **fields)


@pytest.mark.parametrize("route", ROUTES)
def test_text_under_a_wrong_name_is_named(hermes, route):
    key = "input" if route == RESPONSES else "messages"
    for turn, wrong, right in [
        ({"text": "Hi"}, "text", "content"),
        ({"parts": [{"text": "Hi"}]}, "parts", "content"),
        ({"content": [{"type": "text", "content": "Hi"}]}, "content[0].content", "content[0].text"),
    ]:
        assert refusal(hermes, route, **{key: [{"role": "user"} | turn]}) == (
            f"'{key}[0].{wrong}' is not read. Give the text as '{key}[0].{right}'."
        )
    hermes.post(route, body_for(route, "") | {key: [user("Hi") | {"parts": ["Hi"]}]})


@pytest.mark.parametrize("route", ROUTES)
def test_an_old_image_is_a_note_and_the_last_one_a_400(hermes, route):
    key = "input" if route == RESPONSES else "messages"
    answer = {"role": "assistant", "content": "No."}
    note = "[A part of type 'image_url' was left out: this model reads only text.]"
    turns = [user([IMAGE]), answer, user("Why?")]
    assert_prompt_is(hermes, route, {key: turns}, [user(note), *turns[1:]])
    assert "takes only text" in refusal(hermes, route, **{key: turns[::-1]})
    hermes.post(route, body_for(route, "") | {key: [user([IMAGE]), user("Never mind.")]})


def test_a_refusal_and_an_old_style_call_are_in_the_prompt(hermes):
    call = {"role": "assistant", "function_call": {"name": "f", "arguments": '{"a": 1}'}}
    turns = [user("?"), {"role": "assistant", "refusal": "I will not."}, user("!"), call]
    prompt = hermes.prompt([*turns, {"role": "function", "name": "f", "content": "done"}])
    assert "I will not." in prompt and hermes_call("f", '{"a": 1}') in prompt and "done" in prompt


@pytest.mark.parametrize("route", ROUTES)
def test_thinking_has_every_switch(xml, route):
    key = "input" if route == RESPONSES else "messages"
    on, off = (xml.prompt([user("?")], reasoning_effort=effort) for effort in ("medium", "none"))
    assert on != off
    for state, effort in [(True, "medium"), (False, "none")]:
        kinds = ["enabled", "adaptive"] if state else ["disabled", "between_tools"]
        for switch in [
            *({name: state} for name in ("enable_thinking", "think", "thinking")),
            *({"thinking": {"type": kind}} for kind in kinds),
            {"reasoning": {"enabled": state}},
            {"reasoning": {"effort": effort}},
            {"output_config": {"effort": effort}},
            {"think": effort},
        ]:
            fields = {key: [user("?")]} | switch
            assert_prompt_is(xml, route, fields, [user("?")], reasoning_effort=effort)


@pytest.mark.parametrize("route", ROUTES)
def test_reasoning_can_be_left_out_of_the_reply(hermes, route):
    text = hermes.say("<think>hm</think>Hi")
    assert ask(hermes, route, text).reasoning == "hm"
    for fields in ({"include_reasoning": False}, {"reasoning": {"exclude": True}}):
        reply = ask(hermes, route, text, **fields)
        assert (reply.reasoning, reply.text) == ("", "Hi")


@pytest.mark.parametrize("route", ROUTES)
def test_verbosity_and_a_formats_description_are_told_to_the_model(hermes, route):
    fields = body_for(route, "?", None) | {"text": {"verbosity": "low"}}
    fields["response_format"] = {
        "type": "json_schema",
        "json_schema": {"schema": {}, "description": "A card."},
    }
    fields = {name: value for name, value in fields.items() if value is not None}
    system = {"role": "system", "content": "A card.\n\nKeep your answers short."}
    assert_prompt_is(hermes, route, fields, [system, user("?")])


def test_a_tools_schema_has_every_spelling(hermes):
    schema = {"type": "object", "properties": {"town": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    for name in ("parameters", "input_schema", "inputSchema"):
        tool = {"name": "f", name: schema}
        for route, fields in [
            (CHAT, {"messages": [user("?")], "tools": [{"type": "function", "function": tool}]}),
            (RESPONSES, {"input": "?", "tools": [{"type": "function"} | tool]}),
            (MESSAGES, {"messages": [user("?")], "tools": [tool]}),
        ]:
            assert_prompt_is(hermes, route, fields, [user("?")], tools=tools)


def called(name, arguments, result):
    call = {"id": "1", "function": {"name": name, "arguments": arguments}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": result},
    ]


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


USE = {"type": "tool_use", "id": "1", "name": "f", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "1", "content": "No file."}
DOCUMENT = {"type": "document", "source": {"type": "text", "data": "Body"}}
FOUND = [{"title": "T", "encrypted_content": "AAAA"}]
BLOCKS = {
    "an error": (
        [assistant(USE), user([RESULT | {"is_error": True}])],
        called("f", "{}", "Error: No file."),
    ),
    "a failed status": (
        [assistant(USE), user([RESULT | {"status": "failed"}])],
        called("f", "{}", "Error: No file."),
    ),
    "a document's title and context": (
        [assistant("."), user([DOCUMENT | {"title": "Title", "context": "Context"}])],
        [assistant("."), user("Title\nContext\nBody")],
    ),
    "a hosted search": (
        [
            assistant(
                USE | {"type": "server_tool_use"},
                RESULT | {"type": "web_search_tool_result", "content": FOUND},
            )
        ],
        called("f", "{}", '[{"title":"T"}]'),
    ),
    "a system message that has lapsed": (
        [
            {"role": "system", "content": "Hurry.", "clear_at": "next_user_message"},
            assistant("."),
            user("!"),
        ],
        [assistant("."), user("!")],
    ),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_anthropics_blocks_are_in_the_prompt(hermes, name):
    turns, expected = BLOCKS[name]
    assert_prompt_is(hermes, MESSAGES, {"messages": [user("?"), *turns]}, [user("?"), *expected])


def test_a_compaction_block_stands_for_what_came_before(hermes):
    turns = [user("Old."), assistant({"type": "compaction", "content": "We met."}), user("So?")]
    expected = [user("A summary of the conversation so far:\nWe met.\nSo?")]
    assert_prompt_is(hermes, MESSAGES, {"messages": turns}, expected)


def test_older_reasoning_is_dropped_when_the_client_asks(tmp_path):
    template = tmp_path / "keeps.jinja"
    template.write_text(
        "{% for m in messages %}{{ m.reasoning_content }}{{ m.content }}{% endfor %}"
    )
    with Parrot(tmp_path, "hermes", "--chat-template", template) as server:

        def turns(*thoughts):
            said = [{"role": "assistant", "content": ".", "reasoning": text} for text in thoughts]
            return [user("?"), said[0], user("?"), said[1], user("?")]

        blocks = [assistant({"type": "thinking", "thinking": text}, ".") for text in ("one", "two")]
        messages = [user("?"), blocks[0], user("?"), blocks[1], user("?")]
        assert "one" in server.prompt(turns("one", "two"))
        for keep, kept in [("all", "one"), ({"type": "thinking_turns", "value": 1}, "")]:
            edits = {"edits": [{"type": "clear_thinking_20251015", "keep": keep}]}
            fields = {"messages": messages, "context_management": edits}
            assert_prompt_is(server, MESSAGES, fields, turns(kept, "two"))
        current = server.prompt(turns("one", "two"), reasoning={"context": "current_turn"})
        assert current == server.prompt(turns("", ""))


def test_anthropics_bash_tool_can_be_called(hermes):
    text = hermes.say(hermes_call("bash", '{"command": "ls"}'))
    tools = [{"type": "bash_20250124", "name": "bash"}]
    [call] = message(hermes, text, tools=tools).content
    assert (call.name, call.input) == ("bash", {"command": "ls"})


@pytest.mark.parametrize(
    ("version", "arguments", "fits"),
    [
        ("20250124", {"command": "undo_edit"}, True),
        ("20250429", {"command": "undo_edit"}, False),
        ("20250429", {"command": "insert", "insert_text": "a"}, False),
        ("20250728", {"command": "insert", "insert_text": "a"}, True),
    ],
)
def test_anthropics_editor_has_the_commands_of_its_version(hermes, version, arguments, fits):
    arguments = arguments | {"path": "/a"}
    tools = [{"type": f"text_editor_{version}", "name": "edit", "strict": True}]
    reply = message(hermes, hermes.say(hermes_call("edit", json.dumps(arguments))), tools=tools)
    assert (getattr(reply.content[0], "input", None) == arguments) == fits


@pytest.mark.parametrize(
    "script",
    [
        ["<think>hm</think>\n\nHello there\n", hermes_call("time", "{}")],
        ["<think>Hel</thi", "nk>Hel", "lo Hello"],
        ["One\n", hermes_call("time", "{}"), "\nTwo <tool"],
        ["a🙂 b STOP c"],
    ],
)
def test_logprobs_join_to_the_content(hermes, script):
    text = hermes.say(*script)
    [choice] = chat(hermes, text, tools=TOOLS, logprobs=True, stop=" STOP").choices
    joined = b"".join(bytes(entry.bytes) for entry in choice.logprobs.content)
    assert joined.decode() == choice.message.content != ""
    tools = [{"type": "function", "name": "time"}]
    for item in respond(hermes, text, tools=tools, top_logprobs=1, stop=" STOP").output:
        for part in item.content if item.type == "message" else []:
            assert b"".join(bytes(entry.bytes) for entry in part.logprobs).decode() == part.text


def test_with_token_ids_logprobs_are_of_every_token(hermes):
    text = hermes.say("<think>hm</think>Hi")
    fields = {"logprobs": True, "return_token_ids": True, "return_tokens_as_token_ids": True}
    [choice] = hermes.post(CHAT, body_for(CHAT, text, 20, temperature=0, **fields))["choices"]
    labels = [entry["token"] for entry in choice["logprobs"]["content"]]
    assert labels == [f"token_id:{token}" for token in choice["token_ids"]] and len(labels) == 7


def test_the_limit_inside_a_required_call_is_length_whatever_the_stop_strings(hermes):
    text = hermes.say(hermes_call("time", "{}"))
    for limit in range(1, 12):
        fields = {"tools": TOOLS, "tool_choice": "required", "stop": ["\n"], "max_tokens": limit}
        assert chat(hermes, text, **fields).choices[0].finish_reason == "length"


def test_a_full_context_is_told_from_the_token_limit(tmp_path):
    with Parrot(tmp_path, "hermes", "--max-seq-len", 100) as server:
        full = message(server, "Roll.", max_tokens=500)
        assert full.stop_reason == "model_context_window_exceeded"
        room = full.usage.output_tokens
        assert message(server, "Roll.", max_tokens=room).stop_reason == "max_tokens"


def test_the_anthropic_sdk_lists_the_model(hermes):
    [model] = anthropic_client(hermes).models.list()
    assert model == anthropic_client(hermes).models.retrieve("parrot")
    assert (model.id, model.max_input_tokens) == ("parrot", 1 << 17)


def test_routes_work_without_v1_and_still_need_the_key(tmp_path):
    with Parrot(tmp_path, "hermes", "--api-key", "secret-key") as server:
        for route in EVERY_ROUTE:
            request = ("POST", route.removeprefix("/v1"), body_for(route, "Hi"))
            assert server.request(*request).status == 401
            assert server.with_key("secret-key").request(*request).status == 200


def test_tokenize_takes_half_a_surrogate_pair(hermes):
    for body in ({"prompt": "a\ud83d"}, {"messages": [user("a\ud83d")]}):
        mended = json.loads(json.dumps(body).replace("d83d", "fffd"))
        assert hermes.post("/tokenize", body) == hermes.post("/tokenize", mended)


def test_the_fingerprint_changes_whenever_the_bits_may(serve, scripted_folder, tmp_path):
    def fingerprint(*flags):
        server = serve(folder, "--kv-cache-size", "16MiB", "--threads", 1, *flags)
        [chunk] = server.stream(cue("words"), max_tokens=1)
        assert chunk["system_fingerprint"] == server.complete("a")["system_fingerprint"]
        return chunk["system_fingerprint"]

    folder = shutil.copytree(scripted_folder, tmp_path / "model")
    usual = fingerprint()
    assert usual.startswith("fp_") and fingerprint("--page-size", 4) == usual
    others = [fingerprint("--kv-cache-dtype", "fp8"), fingerprint("--top-k", 3)]
    os.utime(folder / "model.safetensors")
    assert len({usual, *others, fingerprint()}) == 4


CODEX = {
    "instructions": "You are Codex.",
    "input": [
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "."}]},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": None},
    ],
    "tools": [
        {"type": "function", "name": "f", "strict": False, "parameters": {"type": "object"}},
        {"type": "web_search", "external_web_access": False},
    ],
    "tool_choice": "auto",
    "parallel_tool_calls": False,
    "reasoning": {"effort": "medium", "summary": "auto"},
    "store": False,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "thread",
    "text": {"verbosity": "low"},
    "client_metadata": {"x-codex-installation-id": "1"},
}
CLAUDE_CODE = {
    "system": [{"type": "text", "text": "You are Claude.", "cache_control": {"type": "ephemeral"}}],
    "messages": [user([{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}])],
    "tools": [{"name": "f", "input_schema": {"type": "object"}, "eager_input_streaming": True}],
    "metadata": {"user_id": "user"},
    "thinking": {"type": "adaptive", "display": "omitted"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "output_config": {"effort": "high"},
}


def test_what_codex_and_claude_code_send_is_all_known(tmp_path):
    with Parrot(tmp_path, "hermes") as server:
        server.post(RESPONSES, CODEX | {"max_output_tokens": 1})
        server.post(MESSAGES, CLAUDE_CODE | {"max_tokens": 1})
    assert "unknown field" not in server.output()
