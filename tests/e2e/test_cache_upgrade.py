"""A cache folder that release 0.1.0 wrote, and what start-up says of pages that it cannot use.

cache_of_release/ was written by the released program (commit f01f063, built on Debian 12), which
was given `serving` and `PROMPT` below, with ALICE's key. It holds two identities' pages. The first
had the default flags, and the folder remembers the program's digest. The second had OTHER_FLAGS,
and the program was made to take STAND_IN's digest for its own, by a note that was then deleted.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.e2e.support.client import cached_tokens
from tests.e2e.support.portable import portable_checkpoint
from tests.e2e.support.server import Server, ServerExited, build_dir
from tests.e2e.support.tiny import tiny_checkpoint

RELEASED = Path(__file__).with_name("cache_of_release")
ALICE, BOB = "alice-0123456789", "bob-0123456789ab"
OTHER_FLAGS = ("--page-size", 8, "--kv-cache-dtype", "fp8", "--quantization", "int4")
STAND_IN = b"This stands for the released program."
PROMPT = list(range(100, 133))
CONFIG = {
    "model_type": "llama",
    "vocab_size": 384,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 1024,
}


def write_model(folder):
    portable_checkpoint(tiny_checkpoint("llama"), folder)
    # The identity covers this file's bytes, and transformers would put its own version there.
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder


def serving(model, folder, *flags, size="1MiB", binary=None, isa="generic"):
    keys = ("--api-key", ALICE, "--api-key", BOB)
    tier = ("--cache-dir", folder, "--disk-cache-size", size)
    env = {"ORIEL_CPU_ISA": isa, "ORIEL_DEVICE": "cpu"}
    return Server(model, "--threads", 1, *keys, *tier, *flags, binary=binary, env=env)


def ask(server, key=ALICE, prompt=PROMPT):
    answer = server.with_key(key).complete(prompt, max_tokens=4, temperature=0, logprobs=3)
    return answer["choices"], cached_tokens(answer)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def released(tmp_path):
    if os.confstr("CS_GNU_LIBC_VERSION") != "glibc 2.36":
        pytest.skip("the release's pages were made with glibc 2.36, and serve no other")
    return shutil.copytree(RELEASED, tmp_path / "pages")


def segments(folder):
    """Each one's bytes, apart from the word that names the server which holds it."""
    files = {file.name: file.read_bytes() for file in folder.glob("*.pages")}
    return {name: data[:80] + data[88:] for name, data in files.items()}


def test_the_releases_pages_serve_their_own_key_with_the_same_bits(model, released):
    with pytest.raises(ServerExited, match="status -9"), serving(model, released) as server:
        server.process.kill()
    assert segments(released) == segments(RELEASED)

    # Once they have been found, the program's digest is no longer needed.
    for note in released.glob("*.digest"):
        note.unlink()
    longer = PROMPT + list(range(40))
    with serving(model, released) as server:
        assert "starts cold" not in server.output()
        warm, cached = ask(server)
        assert cached == 32
        assert ask(server, BOB) == (warm, 0)
        ask(server, prompt=longer)
    with serving(model, released) as server:
        assert ask(server, prompt=longer)[1] >= 64


def test_the_previous_program_is_asked_for_only_if_the_folder_has_forgotten_it(model, released):
    program = shutil.copy(build_dir() / "oriel", released.parent / "oriel")
    with serving(model, released, *OTHER_FLAGS, binary=program) as server:
        assert f"copy that program to {program}.previous" in server.output()
        cold, cached = ask(server, BOB)
        assert cached == 0
    Path(f"{program}.previous").write_bytes(STAND_IN)
    with serving(model, released, *OTHER_FLAGS, binary=program) as server:
        assert "passes over" not in server.output()
        assert ask(server) == (cold, 32)
        assert ask(server, BOB) == (cold, 32)


@pytest.mark.parametrize(
    ("tokens", "kept", "hits"),
    [(17, "of release 0.1.0", (32, 0)), (65, "cached since the upgrade", (0, 64))],
)
def test_of_two_sets_with_different_secrets_the_larger_is_kept(model, released, tokens, kept, hits):
    folder, prompt = released.parent / "later", list(range(tokens))
    with serving(model, folder) as server:
        ask(server, BOB, prompt)
    shutil.copytree(released, folder, dirs_exist_ok=True)
    with serving(model, folder) as server:
        assert f"keeps the pages {kept}, and passes over" in server.output()
        assert (ask(server)[1], ask(server, BOB, prompt)[1]) == hits


def test_the_releases_pages_are_found_where_no_file_can_be_made(model, released, tmp_path):
    trial = shutil.copytree(RELEASED, tmp_path / "trial")
    with serving(model, trial):
        [note] = trial.glob("*.identity")
    (released / note.name).mkdir()
    with serving(model, released) as server:
        assert ask(server)[1] == 32


def test_the_releases_pages_serve_no_other_flags_and_no_gpu(model, released):
    with serving(model, released, "--quantization", "int8") as server:
        assert ask(server)[1] == 0
    card = build_dir() / "oriel-emulated"
    with serving(model, released, "--device", "cuda", "--skip-self-test", binary=card) as server:
        assert "were made with another version of Oriel's arithmetic" in server.output()
        assert ask(server)[1] == 0


def test_a_cold_start_names_what_differs(model, tmp_path):
    def warnings(*flags, model=model, **options):
        with serving(model, tmp_path, *flags, size="64MiB", **options) as server:
            ask(server)
        lines = server.output().splitlines()
        return [line.partition("made with ")[2] for line in lines if "starts cold" in line]

    assert warnings() == []
    assert warnings("--page-size", 8) == ["other flags"]
    assert warnings("--page-size", 8) == []
    assert warnings(model=tiny_checkpoint("gpt2")) == []
    [causes] = warnings("--device=cuda", "--skip-self-test", binary=build_dir() / "oriel-emulated")
    assert causes.startswith("another version of Oriel's arithmetic and other hardware and")


def test_a_keys_flush_holds_for_the_releases_pages_which_name_no_key(model, released):
    with serving(model, released) as server:
        assert "name no key" in server.with_key(BOB).post("/flush_cache")["left"]
        assert ask(server)[1] == 32
        server.with_key(ALICE).post("/flush_cache")
        assert ask(server, prompt=PROMPT[:17])[1] == 0
    with serving(model, released, "--admin-key", BOB) as server:
        assert 16 <= ask(server)[1] < 32
        assert server.with_key(BOB).post("/flush_cache") == {"status": "flushed"}
        assert segments(released) == {}
