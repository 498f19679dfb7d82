"""Encoding speed beside `tokenizers`, and how it scales: python -m tests.text.benchmark"""

import json
import tempfile
import time
from pathlib import Path

from tokenizers import Tokenizer

from tests.e2e.support import real
from tests.text.corpus import CODE, SCRIPTS, long_runs
from tests.text.families import FAMILIES
from tests.text.tokenizer_probe import Probe

MIB = 1 << 20
COMPARED = ["mixed text", "no spaces"]


def texts(size: int) -> dict[str, str]:
    mixed = "\n".join(SCRIPTS + CODE)
    return {"mixed text": mixed * (size // len(mixed.encode())), **long_runs(size)}


def our_milliseconds(ours: Probe, text: str) -> float:
    ours.encode(text)
    return 1e3 * ours.seconds


def measure(name: str, folder: Path) -> None:
    oracle = Tokenizer.from_file(str(folder / "tokenizer.json"))
    quarters = texts(MIB // 4)
    with Probe(folder) as ours:
        print(f"{name}: loaded in {1e3 * ours.seconds:.0f} ms")
        for kind, text in texts(MIB).items():
            quarter, whole = our_milliseconds(ours, quarters[kind]), our_milliseconds(ours, text)
            line = f"  {kind:24}{whole:6.0f} ms for 1 MiB, {whole / quarter:4.1f} x a quarter of it"
            if kind in COMPARED:
                start = time.perf_counter()
                oracle.encode_batch_fast([text])
                line += f"; tokenizers {1e3 * (time.perf_counter() - start):.0f} ms"
            print(line)


def main() -> None:
    measure(real.SMOLLM2, real.real_checkpoint(real.SMOLLM2))
    with tempfile.TemporaryDirectory() as folder:
        for name in ["llama-2", "qwen-2", "gpt-oss"]:
            Path(folder, "tokenizer.json").write_text(json.dumps(FAMILIES[name]()))
            measure(f"{name} style", Path(folder))


if __name__ == "__main__":
    main()
