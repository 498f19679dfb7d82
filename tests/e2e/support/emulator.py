"""The server with the CUDA back end's own kernels, on tests/emulator instead of a GPU."""

import unittest
from pathlib import Path

from .server import Server, build_dir

# In nats, against fp32, by the checkpoint's type. Activations have 8 bits in bf16, and 11 in f16.
TOLERANCE = {"bfloat16": 0.3, "float16": 0.04, "float32": 0.3}
# With a short --max-prefill-length too, the self-test is quick.
FEW = ("--max-running-requests", 9)


def emulator_variables(settings: dict[str, object]) -> dict[str, str]:
    return {f"ORIEL_EMULATOR_{name.upper()}": str(value) for name, value in settings.items()}


class Emulated(Server):
    """Each setting is one of the emulator's variables: `cards=2` is ORIEL_EMULATOR_CARDS=2.

    The self-test takes seconds on the emulator, so it runs only for a test that asks for it.
    """

    def __init__(
        self, model: Path, *flags: object, self_test: bool = False, **settings: object
    ) -> None:
        env = emulator_variables(settings) | {"ORIEL_SKIP_SELF_TEST": str(not self_test)}
        super().__init__(model, *flags, binary=build_dir() / "oriel-emulated", env=env)


def interpreted_program(name: str) -> Path:
    """Skips the test if the build has no interpreter."""
    program = build_dir() / f"{name}-interpreted"
    if not program.is_file():
        raise unittest.SkipTest("the PTX interpreter needs a build with nvcc, and cuobjdump")
    return program


def built_ptx(target: str) -> Path:
    """The folder of the build's PTX for a target such as "sm_90", with or without its suffix."""
    interpreted_program("kernel-checks")
    for folder in (build_dir() / "ptx" / name for name in (target, target + "a")):
        if folder.is_dir():
            return folder
    raise unittest.SkipTest(f"ORIEL_CUDA_ARCHITECTURES left out {target}")


class Interpreted(Server):
    """The same, on nvcc's own PTX. `ptx` is ORIEL_PTX: files and folders, separated by colons."""

    def __init__(self, model: Path, *flags: object, ptx: object = None, **settings: object) -> None:
        env = emulator_variables(settings) | ({"ORIEL_PTX": str(ptx)} if ptx else {})
        binary = interpreted_program("oriel")
        super().__init__(model, "--device", "cuda", *flags, binary=binary, env=env)
