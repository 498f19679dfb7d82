"""Runs forty tool tasks against a running server, through three SDKs, and scores the model."""

import argparse
import asyncio
import json
import os
import re
import sys
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import agents
import anthropic
import openai

from .tool_tasks import TASKS, Task, Tool

FIRST_TURN_GOAL = 0.9  # Of the tasks that need a tool, those whose first call is to the right one.
ANSWER_GOAL = 0.7  # Of the tasks that need one call, those that end in the right answer.
MOST_TURNS = 4
TIMEOUT = 3600
MARKUP = re.compile(r'</?(tool|function|param|think|arg_)|<[|｜]|\[TOOL_|"(arguments|parameters)"')


@dataclass(frozen=True)
class Target:
    url: str
    key: str
    model: str
    max_tokens: int


@dataclass
class Loop:
    """What a model did with one task."""

    turns: list[list[str]] = field(default_factory=list)  # The tools that each turn called.
    texts: list[str] = field(default_factory=list)  # What each turn said.

    @property
    def answer(self) -> str:
        return self.texts[-1] if self.turns and not self.turns[-1] else ""


def result_of(task: Task, name: str, arguments: Any) -> str:
    try:
        given = json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return "The arguments are not JSON."
    tool = next((tool for tool in task.tools if tool.name == name), None)
    return tool.run(given) if tool else "There is no such tool."


def openai_client(target: Target) -> openai.AsyncOpenAI:
    return openai.AsyncOpenAI(base_url=f"{target.url}/v1", api_key=target.key, timeout=TIMEOUT)


async def with_openai(target: Target, task: Task) -> Loop:
    """Uses Chat Completions."""
    functions = [
        {"name": tool.name, "description": tool.description, "parameters": tool.schema}
        for tool in task.tools
    ]
    tools: Any = [{"type": "function", "function": function} for function in functions]
    messages: Any = [{"role": "user", "content": task.question}]
    loop = Loop()
    async with openai_client(target) as client:
        for _ in range(MOST_TURNS):
            reply = await client.chat.completions.create(
                model=target.model,
                messages=messages,
                tools=tools,
                temperature=0,
                max_tokens=target.max_tokens,
            )
            message = reply.choices[0].message
            calls = [call for call in message.tool_calls or [] if call.type == "function"]
            loop.turns.append([call.function.name for call in calls])
            loop.texts.append(message.content or "")
            if not calls:
                break
            messages.append(message)
            for call in calls:
                result = result_of(task, call.function.name, call.function.arguments)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return loop


async def with_agents(target: Target, task: Task) -> Loop:
    """Uses Responses, and the SDK runs the loop."""
    loop = Loop()

    class Recorder(agents.RunHooks[Any]):
        async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
            items = response.output
            loop.turns.append([item.name for item in items if item.type == "function_call"])
            parts = [part for item in items if item.type == "message" for part in item.content]
            loop.texts.append("".join(part.text for part in parts))

    def as_function(tool: Tool) -> agents.FunctionTool:
        async def invoke(context: Any, arguments: str) -> str:
            return result_of(task, tool.name, arguments)

        return agents.FunctionTool(
            tool.name, tool.description, tool.schema, invoke, strict_json_schema=False
        )

    async with openai_client(target) as client:
        agent = agents.Agent(
            name="Assistant",
            model=agents.OpenAIResponsesModel(target.model, client),
            model_settings=agents.ModelSettings(temperature=0, max_tokens=target.max_tokens),
            tools=[as_function(tool) for tool in task.tools],
        )
        try:
            await agents.Runner.run(agent, task.question, max_turns=MOST_TURNS, hooks=Recorder())
        except (agents.MaxTurnsExceeded, agents.ModelBehaviorError) as error:
            print(f"agents gave up on {task.question!r}: {error}", file=sys.stderr)
    return loop


async def with_anthropic(target: Target, task: Task) -> Loop:
    """Uses Messages."""
    tools: Any = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
        for tool in task.tools
    ]
    messages: Any = [{"role": "user", "content": task.question}]
    loop = Loop()
    client = anthropic.AsyncAnthropic(base_url=target.url, api_key=target.key, timeout=TIMEOUT)
    async with client:
        for _ in range(MOST_TURNS):
            reply = await client.messages.create(
                model=target.model,
                messages=messages,
                tools=tools,
                max_tokens=target.max_tokens,
                extra_body={"temperature": 0},
            )
            calls = [block for block in reply.content if block.type == "tool_use"]
            loop.turns.append([call.name for call in calls])
            loop.texts.append("".join(b.text for b in reply.content if b.type == "text"))
            if not calls:
                break
            results = [
                {
                    "type": "tool_result",
                    "tool_use_id": call.id,
                    "content": result_of(task, call.name, call.input),
                }
                for call in calls
            ]
            messages.append({"role": "assistant", "content": reply.content})
            messages.append({"role": "user", "content": results})
    return loop


SDKS: dict[str, Callable[[Target, Task], Awaitable[Loop]]] = {
    "openai": with_openai,
    "agents": with_agents,
    "anthropic": with_anthropic,
}


async def run_tasks(sdk: str, target: Target, concurrency: int) -> list[Loop]:
    places = asyncio.Semaphore(concurrency)

    async def run(task: Task) -> Loop:
        async with places:
            return await SDKS[sdk](target, task)

    return await asyncio.gather(*map(run, TASKS))


def score(loops: list[Loop]) -> tuple[dict[str, list[bool]], bool]:
    """Each figure's verdict on each of its tasks, and whether all goals are met."""
    done = list(zip(TASKS, loops, strict=True))
    begun = [(task, bool(loop.turns) and task.begins_rightly(loop.turns[0])) for task, loop in done]

    def answered(calls: int) -> list[bool]:
        return [task.is_answered_by(loop.answer) for task, loop in done if len(task.calls) == calls]

    first = [right for task, right in begun if task.calls]
    clean = [not MARKUP.search(" ".join(loop.texts)) for loop in loops]
    figures = {
        "first call to the right tool": first,
        "right answer, one call": answered(1),
        "right answer, two calls": answered(2),
        "right answer, no tool needed": answered(0),
        "no call where none is needed": [right for task, right in begun if not task.calls],
        "no markup in any text": clean,
    }
    one_call = answered(1)
    met = sum(first) >= FIRST_TURN_GOAL * len(first) and sum(one_call) >= ANSWER_GOAL * len(
        one_call
    )
    return figures, met and all(clean)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:1919")
    parser.add_argument("--model", help="by default, the first that the server lists")
    parser.add_argument("--sdk", nargs="+", choices=list(SDKS), default=list(SDKS))
    parser.add_argument("--concurrency", type=int, default=8)
    parser.add_argument("--max-tokens", type=int, default=2048, help="for each turn")
    parser.add_argument("--out", type=Path, help="a JSON file for every task's turns")
    arguments = parser.parse_args()
    agents.set_tracing_disabled(True)
    url, key = arguments.url.rstrip("/"), os.environ.get("ORIEL_API_KEY", "none")
    model = (
        arguments.model or openai.OpenAI(base_url=f"{url}/v1", api_key=key).models.list().data[0].id
    )
    target = Target(url, key, model, arguments.max_tokens)

    all_met = True
    record = {}
    for sdk in arguments.sdk:
        loops = asyncio.run(run_tasks(sdk, target, arguments.concurrency))
        figures, met = score(loops)
        all_met &= met
        print(f"{sdk}: the goals are {'met' if met else 'missed'}")
        for name, verdicts in figures.items():
            print(f"  {name}: {sum(verdicts)} of {len(verdicts)}", flush=True)
        record[sdk] = {t.question: asdict(loop) for t, loop in zip(TASKS, loops, strict=True)}
        if arguments.out:
            arguments.out.write_text(json.dumps(record, indent=1))
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
