"""Each fault ends in a resume or in one clear line, and loses nothing."""

import os
import random
import resource
import shutil
import signal
import socket
import time
from pathlib import Path

import pytest
import wandb
from huggingface_hub import constants

import nla
from nla.cli import main
from nla.learning import schedule
from nla.runs.files import claimed
from nla.runs.folder import Run

KILLS = 3


@pytest.fixture(autouse=True)
def eager_checkpoints(monkeypatch):
    monkeypatch.setattr(schedule, "CHECKPOINT_SECONDS", 0)


def test_kills_at_random_moments_change_no_result(case, command, forked, status, found):
    assert status(lambda: main(command(case, "whole"))) == 0
    seconds, chance, killed = nla.Report.load("whole").results["seconds"], random.Random(case), []
    for _ in range(KILLS):
        lock = Path("broken", ".lock")
        lock.unlink(missing_ok=True)
        child = forked(lambda: main(command(case, "broken")))
        while child.is_alive() and not lock.exists():
            time.sleep(0.002)
        child.join(chance.uniform(0, seconds / 2))
        child.kill()
        killed.append(child.join() or child.exitcode)
    assert -signal.SIGKILL in killed and set(killed) <= {0, -signal.SIGKILL}
    assert status(lambda: main(command(case, "broken"))) == 0
    assert found("broken") == pytest.approx(found("whole"), abs=1e-4)


def test_a_disk_that_fills_is_named_and_the_run_resumes(case, command, status, found, capfd):
    def cramped(size):
        # The system then fails a write midway, as it does on a full disk.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        return main(command(case, "broken"))

    assert status(lambda: main(command(case, "whole"))) == 0
    largest = max(path.stat().st_size for path in Path("whole").rglob("*"))
    for size in (largest // 200 + 4000, largest // 10, largest - 1000):
        capfd.readouterr()
        assert status(lambda size=size: cramped(size)) == 1
        assert capfd.readouterr().err.splitlines()[-1].startswith("nla: File too large")
    assert status(lambda: main(command(case, "broken"))) == 0
    assert found("broken") == pytest.approx(found("whole"), abs=1e-4)


def test_a_model_that_does_not_fit_the_disk_leaves_no_half(model, status):
    def cramped():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        schedule.CHECKPOINT_SECONDS = 30
        with pytest.raises(OSError, match="File too large"):
            nla.finetune(model, ["The King had three"], "tuned", method="full", steps=1)

    assert status(cramped) == 0 and not list(Path().iterdir())


@pytest.mark.parametrize(("name", "stage"), [("train", "rl"), ("finetune", "finetune"), ("priming", "plain")])
def test_work_whose_checkpoint_is_cut_short_is_done_again(command, found, monkeypatch, capsys, name, stage):
    log = Run.log

    def stopping(run, *row):
        log(run, *row)
        if row[:2] == (stage, 2):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Run, "log", stopping)
        assert main(command(name, "broken")) == 130
    for path in Path("broken/scratch").glob("*.*"):
        os.truncate(path, path.stat().st_size // 2)
    assert main(command(name, "broken")) == main(command(name, "whole")) == 0
    assert "is damaged, so" in capsys.readouterr().err
    assert found("broken") == pytest.approx(found("whole"), abs=1e-4)


@pytest.mark.parametrize("file", ["nla/weights.safetensors", "nla/nla.json"])
def test_a_finished_checkpoint_that_is_cut_short_is_named(trained, refused, file):
    path = shutil.copytree(trained, Path("run")) / file
    os.truncate(path, path.stat().st_size // 2)
    assert str(path) in refused(["decode", "run", "The King"])


@pytest.mark.parametrize("file", ["residual.0.bin", "index/000000.parquet"])
def test_a_finished_run_that_lost_a_part_does_not_pass_for_whole(command, refused, file):
    assert main(command("capture", "run")) == 0
    os.truncate(Path("run/activations", file), 100)
    assert file in refused(command("capture", "run"))
    with pytest.raises(nla.NLAError, match=file):
        nla.Activations.load("run")


def test_a_model_is_saved_into_the_working_directory(model):
    nla.finetune(model, ["The King"], ".", steps=1)
    assert Path("adapter_config.json").exists()


def test_of_two_runs_into_one_folder_one_does_the_work(command, forked, found, capfd):
    children = [forked(lambda: main(command("train", "run"))) for _ in range(2)]
    assert sorted(child.join() or child.exitcode for child in children) == [0, 1]
    assert "nla: Another process is writing to run" in capfd.readouterr().err and found("run")[".steps.rl"] == 3


def test_a_store_has_one_writer(model):
    with claimed(Path("store")), pytest.raises(nla.NLAError, match="Another process"):
        nla.capture(model, "The King", out="store")
    assert len(nla.capture(model, "The King", out="store")) > 0


def test_without_a_network_a_cached_model_loads_and_another_is_refused(tiny, model, monkeypatch, tmp_path):
    commit, home = "a" * 40, tmp_path / "models--lab--tiny"
    shutil.copytree(tiny(), home / "snapshots" / commit)
    (home / "refs").mkdir()
    (home / "refs" / "main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    attempts = []

    def unreachable(*address, **_):
        attempts.append(address)
        raise socket.gaierror

    monkeypatch.setattr(constants, "ENDPOINT", "http://hub.invalid")
    monkeypatch.setattr(socket, "getaddrinfo", unreachable)
    cached = nla.Model.load("lab/tiny")
    assert (cached.name, cached.revision, cached.fingerprint) == ("lab/tiny", commit, model.fingerprint)
    with pytest.raises(nla.NLAError, match="is not cached"):
        nla.Model.load("lab/other")
    assert len(attempts) <= 2


def test_no_key_reaches_the_run_folder_or_wandb(command, endpoint, monkeypatch):
    for name in ("NLA_API_KEY", "HF_TOKEN", "WANDB_API_KEY"):
        monkeypatch.setenv(name, "s3cr3t" * 6 + "keys")
    # W&B reads the environment once for each session.
    wandb.teardown()
    teacher = ["train.teacher.model=any", f"train.teacher.url={endpoint.url}", "train.teacher.max_tokens=8"]
    assert main([*command("reference", "run"), *teacher, "tracking=offline"]) == 0
    assert "s3cr3t" in endpoint.requests[0]["key"] and list(Path("run/wandb").rglob("*.wandb"))
    assert not [path for path in Path().rglob("*") if path.is_file() and b"s3cr3t" in path.read_bytes()]


def test_control_codes_in_a_files_name_or_header_stay_off_the_terminal(command, refused, capsys):
    Path("\x1b[2J.jsonl").write_text('{"\\u001b]0;title": "a"}')
    assert "\x1b" not in (said := refused([*command("capture", "run"), "data.path=\x1b[2J.jsonl"])) and "title" in said
    Path("\x1b[2J.txt").write_text("The King")
    assert main([*command("capture", "run"), "data.path=\x1b[2J.txt"]) == 0
    assert "\x1b" not in "".join(capsys.readouterr())
