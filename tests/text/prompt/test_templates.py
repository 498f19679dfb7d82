"""With every template, prompts equal transformers', fit ordinary traffic and can be resumed."""

import itertools
import json
import random
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import pytest
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

from tests.text.prompt import checkpoints
from tests.text.prompt.conversations import (
    ASK,
    CHAT,
    MATRIX,
    ONE_CALL,
    RULES,
    THINKING,
    THINKING_CALL,
    TOOLS,
    assistant,
    call,
    developer,
    result,
    system,
    tool,
    user,
)
from tests.text.prompt.probe import Json, Probe, Prompt, Refused

DAY = datetime(2025, 3, 9)


@dataclass
class Model:
    name: str
    folder: Path
    shows: Json
    reference: Any

    def expected(self, messages: list[Json], ending: str = "prompt", **rest: Any) -> Any:
        if self.name == "hermes-3":  # It needs a list of tools, and fails on the type "null".
            rest["tools"] = json.loads(json.dumps(rest.get("tools", [])).replace(', "null"]', "]"))
        if self.name == "ministral-3":
            messages = [with_reasoning_as_a_part(message) for message in messages]
        return self.reference.apply_chat_template(
            messages,
            add_generation_prompt=ending == "prompt",
            continue_final_message=ending == "continue",
            return_dict=False,
            **rest,
        )


def with_reasoning_as_a_part(message: Json) -> Json:
    if "reasoning_content" not in message:
        return message
    thought = {"type": "thinking", "thinking": message["reasoning_content"]}
    return message | {"content": [thought, {"type": "text", "text": message["content"]}]}


@pytest.fixture(autouse=True)
def pinned_day(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(chat_template_utils, "datetime", type("Day", (), {"now": lambda: DAY}))


@pytest.fixture(scope="module", params=checkpoints.NAMES)
def model(
    request: pytest.FixtureRequest, probe: Probe, tmp_path_factory: pytest.TempPathFactory
) -> Model:
    folder = checkpoints.checkpoint(request.param, tmp_path_factory.mktemp("model"))
    shows = probe.load(folder, date=f"{DAY:%Y-%m-%d}")
    return Model(request.param, folder, shows, PreTrainedTokenizerFast.from_pretrained(folder))


def test_text_and_ids_equal_those_of_transformers(probe: Probe, model: Model) -> None:
    for case, (needs, messages, options) in MATRIX.items():
        if not all(model.shows[need] for need in needs):
            continue
        prompt = probe.render(messages, **options)
        assert prompt.text == model.expected(messages, tokenize=False, **options), case
        assert prompt.tokens == model.expected(messages, **options), case


def test_the_template_alone_agrees_even_where_messages_would_be_fitted(
    probe: Probe, model: Model
) -> None:
    source = model.reference.chat_template
    for case, (_, messages, options) in MATRIX.items():
        variables = {"messages": messages, "tools": None, "add_generation_prompt": True}
        variables |= {"bos_token": "<s>", "eos_token": "</s>"} | options
        try:
            expected = chat_template_utils._compile_jinja_template(source).render(variables)
        except Exception:
            with pytest.raises(Refused):
                probe.jinja(source, variables)
        else:
            assert probe.jinja(source, variables)["text"] == expected, case


SHOWS = {
    "gemma-2": "",
    "gemma-3": "system",
    "gemma-4": "tools calls parallel results system late_system developer reasoning",
    "gpt-oss": "tools calls results system developer reasoning",
    "granite-3.3": "tools results system late_system",
    "hermes-3": "tools calls parallel results system late_system",
    "llama-3.1": "tools calls results system late_system",
    "llama-3.2": "tools calls results system late_system",
    "ministral-3": "tools calls parallel results system reasoning",
    "mistral-nemo": "tools calls parallel results system",
    "qwen2.5": "tools calls parallel results system late_system",
    "qwen3-coder": "tools calls parallel results system late_system",
    "qwen3.5": "tools calls parallel results system reasoning",
    "qwen3": "tools calls parallel results system late_system reasoning",
    "smollm3": "results system",
}


def test_what_the_template_shows_is_found(model: Model) -> None:
    found = " ".join(name for name, shown in model.shows.items() if shown)
    assert found == SHOWS.get(model.name, "results system late_system")


def random_traffic(rng: random.Random) -> tuple[list[Json], list[str]]:
    """Any order of roles, and the words that the prompt must show."""
    words: list[str] = []

    def word() -> str:
        words.append(f"w{len(words)}w")
        return words[-1]

    messages = []
    for _ in range(rng.randint(1, 7)):
        kind = rng.choice([system, developer, user, user, assistant, "empty", "calls", "calls"])
        if callable(kind):
            messages.append(kind(word()))
        elif kind == "empty":
            messages.append(rng.choice([user, assistant])(""))
        else:
            forms = ['{"a": "%s"}', '{"a": "%s', '["%s"]', "%s"]
            count = rng.randint(1, 3)
            calls = [
                call(f"call_{word()}", "f", rng.choice(forms) % words[-1]) for _ in range(count)
            ]
            calls += [call("", "g", "")] * (rng.random() < 0.2)
            if rng.random() < 0.9:
                messages.append(assistant(rng.choice(["", "Hm."]), *calls, reasoning="So."))
            else:
                del words[-count:]
            answered = rng.sample(calls, rng.choice([len(calls), len(calls), 1, 0]))
            messages += [result(one, word()) | {"name": None} for one in answered]
    return messages or [ASK], words


def test_any_order_of_roles_is_taken_and_nothing_is_lost(probe: Probe, model: Model) -> None:
    rng = random.Random(5)
    bare = [{"type": "function", "function": {"name": "f"}}]
    for _ in range(60):
        messages, words = random_traffic(rng)
        messages += [user("Go on")] * (model.name == "mistral-nemo")  # Else it drops the system's.
        tools = rng.choice([None, bare, TOOLS])
        text = probe.render(messages, tools, with_definitions=rng.random() < 0.5).text
        assert [word for word in words if word not in text] == [], json.dumps(messages)


def resumed(earlier: Prompt, later: Prompt) -> int:
    """The tokens that a model reuses if it can resume only at the earlier prompt's boundaries."""
    shared = (at for at in earlier.boundaries if earlier.tokens[:at] == later.tokens[:-1][:at])
    return max(shared, default=0)


def reused_text(model: Model, earlier: Prompt, later: Prompt) -> str:
    return str(model.reference.decode(earlier.tokens[: resumed(earlier, later)]))


def test_a_late_system_message_stays_in_place(probe: Probe, model: Model) -> None:
    first = [ASK, assistant("Sunny."), user("Sure?"), system("Reminder one.")]
    second = [*first, assistant("Yes."), user("Good."), system("Reminder two.")]
    earlier, later = probe.render(first), probe.render(second)
    assert "Reminder one." in reused_text(model, earlier, later)
    assert later.text.index("Good.") < later.text.index("Reminder two.")


def test_boundaries_are_few_and_rise(probe: Probe, model: Model) -> None:
    for case, (_, messages, options) in MATRIX.items():
        prompt = probe.render(messages, **options)
        places = [0, *prompt.boundaries, len(prompt.tokens)]
        assert all(left < right for left, right in itertools.pairwise(places)), case
        assert len(prompt.boundaries) <= len(messages) + 2, case
        assert prompt.text.endswith(prompt.opening) and "Paulo" not in prompt.opening, case


def test_a_retry_recomputes_only_the_opening(probe: Probe, model: Model) -> None:
    prompt = probe.render(CHAT)
    assert "And tomorrow?" in reused_text(model, prompt, prompt)
    asked = prompt.text.removeprefix(probe.render(CHAT, ending="closed").text)
    assert prompt.opening.endswith(asked) and "tomorrow" not in prompt.opening


def test_an_edit_reuses_all_before_the_edited_message(probe: Probe, model: Model) -> None:
    start = [user("Cafe\u0301? " * 40), assistant("Yes."), *CHAT[:2]]  # NFC shortens this.
    earlier = probe.render([*start, user("First try")])
    assert "28 °C" in reused_text(model, earlier, probe.render([*start, user("\nSecond")]))
    earlier = probe.render(ONE_CALL, TOOLS)
    later = probe.render([*ONE_CALL[:2], ONE_CALL[2] | {"content": "rain"}], TOOLS)
    assert "centre" in reused_text(model, earlier, later)


def test_dropped_reasoning_costs_only_its_own_turn(probe: Probe, model: Model) -> None:
    turn = THINKING + THINKING_CALL
    earlier = probe.render(turn, enable_thinking=True)
    later = probe.render([*turn, assistant("Sure."), user("Bye")], enable_thinking=True)
    assert "Sure?" in reused_text(model, earlier, later)


def test_a_continued_message_is_the_opening(probe: Probe, model: Model) -> None:
    opening = probe.render([*CHAT, assistant("It will be")], ending="continue").opening
    assert opening.endswith("It will be") and "tomorrow" not in opening


def test_a_clients_spelling_of_a_special_token_stays_text(probe: Probe, model: Model) -> None:
    vocabulary = Tokenizer.from_file(str(model.folder / "tokenizer.json"))
    added = vocabulary.get_added_tokens_decoder()
    special = {number: token.content for number, token in added.items() if token.special}

    def render(text: str) -> Prompt:
        made = call(text, text, {text: text, "list": [{text: text}]})
        messages = [
            system(RULES["content"] + text),
            user(text) | {"name": text},
            assistant(text, made, reasoning=text),
            result(made, text),
            assistant(text),
            user(text),
        ]
        tools = [tool(text, text, [text], **{text: {"type": "string", "enum": [text]}})]
        return probe.render(messages, tools, date_string=text, model_identity=text)

    spellings = "".join(special.values())
    plain, spelled = render("harmless"), render(f"a{spellings}b")
    assert [t for t in spelled.tokens if t in special] == [t for t in plain.tokens if t in special]
    assert vocabulary.decode(spelled.tokens, False).count("</s>") == spelled.text.count("</s>")


def test_gemma_4s_search_from_each_message_does_not_run_out_of_steps(tmp_path: Path) -> None:
    rounds = [assistant("", call("1", "now", {})), result(call("1", "now", {}), "x")] * 5000
    folder = checkpoints.checkpoint("gemma-4", tmp_path)
    with Probe() as probe:
        probe.load(folder)
        assert probe.render([ASK, *rounds]).text.count("response:now") == 5000


def test_only_a_template_that_searches_a_messages_calls_has_them_spread(tmp_path: Path) -> None:
    def chat(count: int) -> list[Json]:
        calls = [call(f"id{i}", f"f{i}", {}) for i in range(count)]
        return [ASK, assistant("", *calls), *(result(one, "x") for one in calls)]

    with Probe() as probe:
        probe.load(checkpoints.checkpoint("gemma-4", tmp_path / "gemma"))
        # In one message, these would take four times the limit on steps.
        text = probe.render(chat(4000)).text
        assert all(text.index(f"call:f{i}{{") < text.index(f"response:f{i}{{") for i in (0, 3999))
        assert text.count("call:f") == text.count("response:f") == 4000
        text = probe.render(chat(128)).text
        assert text.rindex("call:f") < text.index("response:f")
        probe.load(checkpoints.checkpoint("qwen3", tmp_path / "qwen"))
        text = probe.render(chat(300)).text
        assert text.rindex("<tool_call>") < text.index("<tool_response>")


def test_deep_arguments_in_history_are_taken(probe: Probe, model: Model) -> None:
    for depth in (63, 199, 5000):
        deep = call("1", "f", '{"a": ' * depth + '"core"' + "}" * depth)
        assert "core" in probe.render([ASK, assistant("", deep), result(deep, "x")]).text
