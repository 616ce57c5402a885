"""The package as users get it: outside the checkout, from a wheel and from a git URL."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    return subprocess.run([*map(str, command)], check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def build_wheel(folder):
    """From a source archive, which leaves no build folder in the checkout and shows that the archive is whole."""
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_a_wheel_trains_beside_a_users_own_probes_module(train_arguments, tmp_path):
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, build_wheel(tmp_path))
    (tmp_path / "probes.py").write_text("raise RuntimeError")
    # -S leaves out the editable install's hook, so that only the wheel can provide nla.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib")])}
    printed = run(sys.executable, "-S", "-m", "nla", *train_arguments("run"), cwd=tmp_path, env=environment)
    assert "held-out vectors" in printed and (tmp_path / "run" / "report.html").stat().st_size > 10**6
    assert {path.name for path in site.iterdir() if not path.name.endswith(".dist-info")} == {"bin", "nla"}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_environment_trains_the_real_model(tmp_path, source):
    venv.create(tmp_path / "env", with_pip=True)
    package = build_wheel(tmp_path) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(tmp_path / "env/bin/pip", "install", "--constraint", ROOT / "constraints.txt", package)
    assert "At layer 19" in run(tmp_path / "env/bin/nla", "train", "size=smoke", cwd=tmp_path)
