"""Runs jsonschemabench: python -m tests.text.grammar.schemabench FOLDER [--sample N]

FOLDER is maskbench/data in a copy of github.com/guidance-ai/jsonschemabench. Each of its files has
a schema, with valid and invalid instances. Random replies are also checked with jsonschema.
"""

import argparse
import json
import random
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import jsonschema

from tests.text.grammar.benchmark import read_tekken
from tests.text.grammar.probe import Json, Probe, awkward_pieces, json_rule
from tests.text.grammar.schemas import check_reply

# The ten sets of the benchmark's paper. The others were made up to be hard, or were added later.
REAL_WORLD = ("Github", "Glaiveai2K", "JsonSchemaStore", "Kubernetes", "Snowplow", "WashingtonPost")
LISTS_OF_NAMES = ("properties", "patternProperties", "definitions", "$defs", "dependencies")


def cause(error: str) -> str:
    return re.sub(r'^\S+ at #\S* (?=must be an object, t)| at #\S*|"[^"]*"|\d+', "", error)[:90]


def opened(schema: Any, holds_names: bool = False) -> Any:
    """The same schema, but that it asks for the undeclared keys that it allows."""
    if isinstance(schema, list):
        return [opened(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    if holds_names:
        return {name: opened(part) for name, part in schema.items()}
    declares = "properties" in schema or "patternProperties" in schema
    return ({"additionalProperties": True} if declares else {}) | {
        key: part if key in ("const", "enum") else opened(part, key in LISTS_OF_NAMES)
        for key, part in schema.items()
    }


def judge(probe: Probe, case: Json, walks: int, times: list[float]) -> list[str]:
    """An outcome for the schema, and one for each instance and each random reply.

    `times` receives the microseconds of each mask.
    """
    rule = json_rule(case["schema"])
    tests = case.get("tests", [])
    texts = [json.dumps(test["data"], ensure_ascii=False) for test in tests]
    feed = [probe.tokens(text.encode(errors="surrogatepass"), longest=True) for text in texts]
    reply = probe.ask(rule, feed=feed)
    if "error" in reply:
        lenient = probe.ask(rule | {"lenient": True})
        return ["schema refused: " + cause(reply["error"])] + ["LENIENT REFUSED"] * (
            "error" in lenient
        )
    times += reply["masks"]
    outcomes = ["schema accepted"]
    for test, tokens, taken in zip(tests, feed, reply.get("feed", []), strict=True):
        passed = taken > len(tokens)
        if not test["valid"]:
            outcomes.append("INVALID INSTANCE LET THROUGH" if passed else "invalid instance barred")
        elif passed:
            outcomes.append("valid instance allowed")
        elif probe.ask(json_rule(opened(case["schema"])), feed=[tokens]).get("feed") == [
            len(tokens) + 1
        ]:
            outcomes.append("valid instance barred for an undeclared key")
        else:
            outcomes.append("valid instance barred")
    for text in probe.replies(rule, walks) if walks else []:
        try:
            check_reply(text, case["schema"])
            outcomes.append("random reply valid")
        except jsonschema.ValidationError as error:
            outcomes.append(f"RANDOM REPLY INVALID: {error.validator}")
        except Exception:
            outcomes.append("random reply that jsonschema cannot judge")
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sample", type=int, help="use so many files, drawn with a fixed seed")
    parser.add_argument("--walks", type=int, default=0, help="random replies for each schema")
    parser.add_argument("--tekken", type=Path, help="a real vocabulary, as for benchmark.py")
    parser.add_argument("--log", type=Path, help="a file for each schema's outcomes")
    options = parser.parse_args()
    files = sorted(options.folder.glob("*.json"))
    if options.sample:
        files = random.Random(0).sample(files, options.sample)
    pieces = read_tekken(options.tekken) if options.tekken else awkward_pieces()
    outcomes = {}
    times: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        probe = Probe(pieces, Path(folder))
        for file in files:
            outcomes[file.name] = judge(probe, json.loads(file.read_text()), options.walks, times)
        probe.close()
    if options.log:
        options.log.write_text(json.dumps(outcomes))
    times.sort()
    median, p99, p999 = (times[int(len(times) * share)] for share in (0.5, 0.99, 0.999))
    print(f"{len(times)} masks: median {median:.0f} us, p99 {p99:.0f}, p99.9 {p999:.0f}")
    for title, real in [("Real-world schemas", True), ("Other schemas", False)]:
        lists = [found for name, found in outcomes.items() if name.startswith(REAL_WORLD) == real]
        counts = Counter(outcome for found in lists for outcome in found)
        share = counts["schema accepted"] / max(len(lists), 1)
        print(f"{title}: {len(lists)}, of which {share:.2%} are accepted")
        for outcome, count in counts.most_common():
            print(f"{count:8} {outcome}")


if __name__ == "__main__":
    main()
