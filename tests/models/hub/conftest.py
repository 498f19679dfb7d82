"""A mock hub with one commit, and a client with an empty home."""

import contextlib

import huggingface_hub
import pytest
from huggingface_hub import constants

from tests.models.hub.client import NEEDED, UNWANTED, Client
from tests.models.hub.mock_hub import MockHub


@pytest.fixture
def hub():
    with contextlib.closing(MockHub()) as hub:
        hub.commit(NEEDED | UNWANTED)
        yield hub


@pytest.fixture
def client(tmp_path, hub):
    return Client(tmp_path, hub)


@pytest.fixture
def oracle_download(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
    return lambda name, cache, **options: huggingface_hub.hf_hub_download(
        "org/model", name, cache_dir=cache, endpoint=hub.url, **{"token": False} | options
    )
