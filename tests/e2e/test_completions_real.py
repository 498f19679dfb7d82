"""The official client, a published checkpoint, and the `tokenizers` library as the judge."""

from collections.abc import Iterator
from pathlib import Path

import openai
import pytest
from tokenizers import Tokenizer

from tests.e2e.support.client import cached_tokens
from tests.e2e.support.server import Server

# The client marks this route as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

TEXT = "Naïve 🙂 code:\n\tx = 12345  # 東京<|im_end|>"


def client_of(server: Server) -> openai.OpenAI:
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(
        base_url=f"{server.url}/v1", api_key="x", max_retries=0, http_client=direct
    )


@pytest.fixture(scope="module")
def server(smollm2: Path) -> Iterator[Server]:
    with Server(smollm2, "--threads", 1, "--max-seq-len", 256) as running:
        yield running


@pytest.fixture(scope="module")
def tokenizer(smollm2: Path) -> Tokenizer:
    return Tokenizer.from_file(str(smollm2 / "tokenizer.json"))


def test_the_client_reads_replies_streams_and_errors(scripted: Server) -> None:
    with client_of(scripted) as client:
        reply = client.completions.create(model="any", prompt="1", logprobs=2)
        openai.types.Completion.model_validate(reply.model_dump())
        assert reply.choices[0].logprobs.tokens == ["a E", "N", "D b", "</s>"]
        assert reply.usage.prompt_tokens_details.cached_tokens is not None

        *chunks, last = client.completions.create(
            model="any", prompt="4", stream=True, stream_options={"include_usage": True}
        )
        assert "".join(chunk.choices[0].text for chunk in chunks) == '\u2028"\\\n\r\0'
        assert (last.choices, last.usage.total_tokens) == ([], 12)

        assert [model.id for model in client.models.list()] == ["org/scripted"]
        assert client.models.retrieve("org/scripted").id == "org/scripted"
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve("other")
        with pytest.raises(openai.BadRequestError) as refusal:
            client.completions.create(model="any", prompt="1", top_p=2, stream=True)
        assert (refusal.value.param, refusal.value.type) == ("top_p", "invalid_request_error")


def test_a_chat_turn_ends_by_itself_streamed_or_not(server: Server) -> None:
    question = "What is the capital of France? Answer briefly."
    prompt = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    fields = {"model": "any", "prompt": prompt, "temperature": 0, "max_tokens": 64}
    with client_of(server) as client:
        [choice] = client.completions.create(**fields, stop=".").choices
        chunks = list(client.completions.create(**fields, stream=True))
    streamed = "".join(chunk.choices[0].text for chunk in chunks)
    assert "Paris" in choice.text
    assert streamed.split(".")[0] == choice.text
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_the_cache_changes_no_score(server: Server, tokenizer: Tokenizer) -> None:
    fields = {"echo": True, "logprobs": 1, "temperature": 0}
    cold = server.complete(TEXT, max_tokens=1, **fields)["choices"][0]["logprobs"]
    reused = server.complete(TEXT, max_tokens=1, logprobs=1, temperature=0)
    warm = server.complete(TEXT, max_tokens=0, **fields)["choices"][0]["logprobs"]

    encoding = tokenizer.encode(TEXT)
    assert cached_tokens(reused) == len(encoding.ids) - 1
    assert reused["choices"][0]["logprobs"]["top_logprobs"] == cold["top_logprobs"][-1:]
    assert warm == {name: items[:-1] for name, items in cold.items()}
    assert cold["text_offset"] == [start for start, _ in encoding.offsets] + [len(TEXT)]


def test_tokenize_and_detokenize_agree_with_the_library(
    server: Server, tokenizer: Tokenizer
) -> None:
    ids = tokenizer.encode(TEXT).ids
    reply = server.post("/tokenize", {"prompt": TEXT})
    assert (reply["tokens"], reply["count"], reply["max_model_len"]) == (ids, len(ids), 256)
    for end in range(len(ids) + 1):
        text = tokenizer.decode(ids[:end], skip_special_tokens=False)
        assert server.post("/detokenize", {"tokens": ids[:end]}) == {"prompt": text}
