"""Keeps what transformers made under .cache/, since importing it takes longer than most tests."""

import functools
import hashlib
import importlib.metadata
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .server import REPOSITORY


def stored_folder(label: str, inputs: Any, write: Callable[[Path], None]) -> Path:
    """The folder that `write` fills. It is made once for each value of `inputs`, which is JSON."""
    digest = hashlib.sha256(json.dumps([inputs, _versions()], sort_keys=True).encode())
    folder = REPOSITORY / ".cache" / "transformers" / f"{label}-{digest.hexdigest()[:16]}"
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=folder.parent))
    try:
        write(draft)
        draft.rename(folder)
    except OSError:
        # Another process may have finished the same folder first.
        if not folder.exists():
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return folder


@functools.cache
def _versions() -> list[str]:
    return [importlib.metadata.version(name) for name in ("torch", "transformers")]
