"""Folders with a chat template, and a small tokenizer with its family's pipeline and markers."""

import json
import re
from pathlib import Path

import pytest

from tests.e2e.support import real
from tests.e2e.support.server import REPOSITORY
from tests.text.families import FAMILIES, MARKERS, added

SHARED = REPOSITORY.parent / "shared/data/chat-templates"
FAMILY_OF = {
    "gemma-2": "gemma-2",
    "gemma-3": "gemma-3",
    "gemma-4": "gemma-3",
    "gpt-oss": "gpt-oss",
    "granite-3.3": "granite-3",
    "hermes-3": "llama-3",
    "llama-3.1": "llama-3",
    "llama-3.2": "llama-3",
    "ministral-3": "mistral-tekken",
    "mistral-nemo": "mistral-tekken",
    "qwen2.5": "qwen-2",
    "qwen3-coder": "qwen-2",
    "qwen3.5": "qwen-3.5",
    "qwen3": "qwen-2",
    "smollm3": "llama-3",
}

# Templates of our own, for the ways of writing one that the shared ones do not show.
OWN = {
    "plain markers": (
        "mistral",
        "{{ bos_token }}{% for m in messages %}{{ m.role | title }}: {{ m.content }}\n\n"
        "{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}",
    ),
    "gathered": (
        "qwen-2",
        "{% set ns = namespace(out='') %}{% for i in range(messages | length) %}"
        "{% set ns.out = ns.out + '### ' + messages[i].role + '\n' + messages[i].content + '\n' %}"
        "{% endfor %}{{ ns.out + ('### assistant\n' if add_generation_prompt else '') }}",
    ),
    "built markers": (
        "llama-2",
        "{% for m in messages %}{{ '<|' + m.role + '|>\n' }}{{ m.content }}{{ eos_token }}"
        "{% endfor %}{% if add_generation_prompt %}<|assistant|>\n{% endif %}",
    ),
}
NAMES = [*FAMILY_OF, *OWN, real.SMOLLM2]

SPECIAL = re.compile(r"<\|[\w\"]+\|?>|<\w+\|>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{3,}\]")
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]


def write(folder: Path, family: str, source: str | None, **config: object) -> Path:
    """As in Qwen's vocabulary, TAGS are added tokens that are not special."""
    file = FAMILIES[family]()
    special = [*MARKERS, "<|user|>", *SPECIAL.findall(source or "")]
    runs = [token for token in file["added_tokens"] if not token["content"].strip("\n\t▁")]
    file["added_tokens"] = [
        *(added(spelling, special=True) for spelling in dict.fromkeys(special)),
        *(added(spelling) for spelling in [*TAGS, "<table>"]),
        *runs,
    ]
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(file))
    settings = {"bos_token": "<s>", "eos_token": "</s>"} | config
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    if source is not None:
        (folder / "chat_template.jinja").write_text(source)
    return folder


def checkpoint(name: str, folder: Path) -> Path:
    if name == real.SMOLLM2:
        try:
            return real.real_checkpoint(name)
        except real.Unavailable as error:
            pytest.skip(str(error))
    if name in OWN:
        return write(folder, *OWN[name])
    if not SHARED.exists():
        pytest.skip(f"{SHARED} is missing")
    return write(folder, FAMILY_OF[name], (SHARED / f"{name}.jinja").read_text())
