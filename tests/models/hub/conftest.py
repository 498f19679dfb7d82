"""A mock hub with one commit, and a client with an empty home."""

import contextlib

import pytest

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
