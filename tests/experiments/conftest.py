import json

import pytest

from nla.cli import main


@pytest.fixture
def study(tiny, tmp_path, monkeypatch):
    """Run a study into ./run, and return its results."""
    monkeypatch.chdir(tmp_path)

    def run(name, *more, model=None):
        assert main(["run", f"experiment={name}", f"model.name={model or tiny()}", "out=run", *more]) == 0
        return json.loads((tmp_path / "run" / "results.json").read_text())

    return run
