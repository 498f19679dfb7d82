"""The server with the CUDA back end's own kernels, on tests/emulator instead of a GPU."""

from pathlib import Path

from .server import Server, build_dir

# In nats, against fp32, by the checkpoint's type. Activations have 8 bits in bf16, and 11 in f16.
TOLERANCE = {"bfloat16": 0.3, "float16": 0.04, "float32": 0.3}


class Emulated(Server):
    """Each setting is one of the emulator's variables: `cards=2` is ORIEL_EMULATOR_CARDS=2."""

    def __init__(self, model: Path, *flags: object, **settings: object) -> None:
        env = {f"ORIEL_EMULATOR_{name.upper()}": str(value) for name, value in settings.items()}
        super().__init__(model, *flags, binary=build_dir() / "oriel-emulated", env=env)
