import sys
from typing import NamedTuple

import pytest

from bcorle.cli.main import run_app
from bcorle_training.config import METHODS
from tests.harness.training import make_quick_config


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def run_command(monkeypatch, capsys, tmp_path):
    """`run_command(*arguments)` runs `bcorle` in this process, in `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["bcorle", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            run_app()
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_main


@pytest.fixture
def short_training(monkeypatch):
    for method in METHODS:
        monkeypatch.setitem(METHODS, method, make_quick_config(method, steps=200))
