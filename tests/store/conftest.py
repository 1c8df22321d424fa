import argparse
import importlib

import pytest

from services.s3_server import s3_url  # noqa: F401
from spectral_workflows.store import layout
from store.rows import SMALL_CHUNKS


@pytest.fixture
def small_chunks(monkeypatch):
    """New stores cross chunk boundaries within a few rows."""
    for name, size in SMALL_CHUNKS.items():
        monkeypatch.setattr(layout, name, size)


@pytest.fixture
def folder(tmp_path, small_chunks):
    return tmp_path / "out.zarr"


@pytest.fixture(params=["folder", pytest.param("s3_url", marks=pytest.mark.service)])
def location(request, small_chunks):
    return str(request.getfixturevalue(request.param))


@pytest.fixture
def command(capsys):
    """Run one of the store's commands, and return what it printed."""

    def run(name, *arguments):
        module = importlib.import_module(f"spectral_workflows.commands.{name}")
        parser = argparse.ArgumentParser()
        module.add_arguments(parser)
        assert module.main(parser.parse_args(list(map(str, arguments)))) == 0
        return capsys.readouterr()

    return run
