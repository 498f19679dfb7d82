"""The official SDKs run tool loops against a published checkpoint, as their guides write them.

Each loop asks for a call, sends back the SDK's own objects with the result, gets an answer, and
goes on from there. The model is too weak to choose a tool, so `tool_choice` makes it call.
"""

import asyncio
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import agents
import openai
import pydantic
import pytest

from tests.e2e.support.dialects import anthropic_client, openai_client, user
from tests.e2e.support.server import Server

City = Literal["Paris", "Zürich"]
ANSWER_TOKENS = 6
CALL_TOKENS = 80

plain_and_streamed = pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])


class Weather(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")

    city: City


class Forecast(pydantic.BaseModel):
    sky: Literal["sunny", "cloudy"]


def weather(city: City) -> str:
    return f"Sunny in {city}."


@pytest.fixture(scope="module")
def server(smollm2: Path) -> Iterator[Server]:
    with Server(smollm2, "--threads", 1, "--max-seq-len", 1024) as running:
        yield running


_days = itertools.count(1)


@pytest.fixture
def questions() -> list[str]:
    """No two tests ask the same, so what a later turn reuses is its own conversation's."""
    return [f"Day {next(_days)}: how is the weather in Paris?", "And in Zürich?"]


class Turns:
    """The token counts of one conversation's requests."""

    def __init__(self):
        self._counts = []

    def add(self, prompt, cached):
        self._counts.append((prompt, cached))

    def add_response(self, usage):
        self.add(usage.input_tokens, usage.input_tokens_details.cached_tokens)

    def check(self, count):
        """Each reused the last one's whole prompt, and went on into its reply.

        Not always to the end: a grammar can make a model split a word as the tokenizer would not.
        """
        assert len(self._counts) == count
        for (prompt, _), (_, cached) in itertools.pairwise(self._counts):
            assert cached > prompt, self._counts


# The SDK warns when it sends back a message that it parsed itself.
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@plain_and_streamed
def test_chat_completions(server, questions, streamed):
    api = openai_client(server).chat.completions
    messages, turns = [], Turns()

    def ask(**fields):
        fields |= {"model": "any", "messages": messages, "temperature": 0}
        fields |= {"tools": [openai.pydantic_function_tool(Weather, name="weather")]}
        if streamed:
            with api.stream(**fields, stream_options={"include_usage": True}) as stream:
                reply = stream.get_final_completion()
        else:
            reply = api.parse(**fields)
        turns.add(reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens)
        messages.append(reply.choices[0].message)
        return reply.choices[0]

    for question in questions:
        messages.append(user(question))
        choice = ask(tool_choice="required", parallel_tool_calls=False, max_tokens=CALL_TOKENS)
        assert choice.finish_reason == "tool_calls"
        [call] = choice.message.tool_calls
        result = weather(call.function.parsed_arguments.city)
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        choice = ask(tool_choice="none", response_format=Forecast, max_tokens=CALL_TOKENS)
        assert isinstance(choice.message.parsed, Forecast)
    turns.check(4)


def test_with_no_tool_to_choose_the_answer_is_words(server):
    tools = [openai.pydantic_function_tool(Weather, name="weather")]
    for city in ("Paris", "Zürich"):
        reply = openai_client(server).chat.completions.create(
            model="any",
            messages=[user(f"Call the weather tool for {city}.")],
            tools=tools,
            tool_choice="none",
            temperature=0,
            max_tokens=ANSWER_TOKENS,
        )
        answer = reply.choices[0].message.content
        assert answer and answer[0] not in "<{" and "<tool" not in answer


@plain_and_streamed
def test_responses(server, questions, streamed):
    """The first question's turns resend their items, and the second's use the stored ones."""
    api = openai_client(server).responses
    items, turns = [], Turns()

    def ask(**fields):
        fields |= {"model": "any", "temperature": 0, "max_output_tokens": CALL_TOKENS}
        fields |= {"tools": [openai.pydantic_function_tool(Weather, name="weather")]}
        if streamed:
            with api.stream(**fields) as stream:
                reply = stream.get_final_response()
        else:
            reply = api.parse(**fields)
        turns.add_response(reply.usage)
        return reply

    def result_of(reply):
        [call] = reply.output
        output = weather(call.parsed_arguments.city)
        return {"type": "function_call_output", "call_id": call.call_id, "output": output}

    calling = {"tool_choice": {"type": "function", "name": "weather"}}
    answering = {"tool_choice": "none", "text_format": Forecast}
    items.append(user(questions[0]))
    reply = ask(input=items, store=False, **calling)
    reply = ask(input=[*items, *reply.output, result_of(reply)], **answering)
    assert isinstance(reply.output_parsed, Forecast)
    reply = ask(input=questions[1], previous_response_id=reply.id, **calling)
    reply = ask(input=[result_of(reply)], previous_response_id=reply.id, **answering)
    assert isinstance(reply.output_parsed, Forecast)
    turns.check(4)


@plain_and_streamed
def test_messages(server, questions, streamed):
    api = anthropic_client(server).messages
    messages, turns = [], Turns()

    def ask(**fields):
        fields |= {"model": "any", "messages": messages, "extra_body": {"temperature": 0}}
        fields |= {"tools": [{"name": "weather", "input_schema": Weather.model_json_schema()}]}
        if streamed:
            with api.stream(**fields) as stream:
                reply = stream.get_final_message()
        else:
            reply = api.create(**fields)
        cached = reply.usage.cache_read_input_tokens
        turns.add(reply.usage.input_tokens + cached, cached)
        messages.append({"role": "assistant", "content": reply.content})
        return reply

    for question in questions:
        messages.append(user(question))
        reply = ask(tool_choice={"type": "tool", "name": "weather"}, max_tokens=CALL_TOKENS)
        assert reply.stop_reason == "tool_use"
        [call] = reply.content
        result = weather(Weather.model_validate(call.input).city)
        messages.append(user([{"type": "tool_result", "tool_use_id": call.id, "content": result}]))
        [answer] = ask(tool_choice={"type": "none"}, max_tokens=ANSWER_TOKENS).content
        assert answer.text
    turns.check(4)


@plain_and_streamed
@pytest.mark.parametrize("model", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def test_the_agents_sdk(server, questions, model, streamed):
    agents.set_tracing_disabled(True)
    turns = Turns()

    async def run(agent, items):
        if not streamed:
            return await agents.Runner.run(agent, items, max_turns=2)
        result = agents.Runner.run_streamed(agent, items, max_turns=2)
        async for _ in result.stream_events():
            pass
        return result

    async def converse(client):
        settings = agents.ModelSettings(temperature=0, max_tokens=CALL_TOKENS, include_usage=True)

        @agents.function_tool(name_override="weather")
        async def look_up(city: City) -> str:
            settings.tool_choice = "none"  # Left to itself, this model calls again and again.
            return weather(city)

        agent = agents.Agent(
            name="Forecaster",
            model=model("any", client),
            model_settings=settings,
            reset_tool_choice=False,
            tools=[look_up],
            output_type=Forecast,
        )
        items = []
        for question in questions:
            settings.tool_choice = "weather"
            result = await run(agent, [*items, user(question)])
            call, output, _ = result.new_items
            assert output.output == weather(**json.loads(call.raw_item.arguments))
            assert isinstance(result.final_output, Forecast)
            for response in result.raw_responses:
                turns.add_response(response.usage)
            items = result.to_input_list()

    async def main():
        url = f"{server.url}/v1"
        async with openai.AsyncOpenAI(base_url=url, api_key="x", max_retries=0) as client:
            await converse(client)

    asyncio.run(main())
    turns.check(4)
