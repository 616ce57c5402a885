"""Two CPU ranks on loopback."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import nla
from nla.activations import capture
from nla.cli import main
from nla.data import lists
from nla.learning import schedule
from nla.runs import ranks
from nla.runs.folder import Run


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def pair(forked):
    """Run a command as a launcher would, and return each rank's exit status."""

    def run(arguments):
        shared = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free_port()),
            "WORLD_SIZE": "2",
            "LOCAL_WORLD_SIZE": "2",
        }

        def as_rank(rank):
            os.environ.update(shared, RANK=str(rank), LOCAL_RANK=str(rank), OMP_NUM_THREADS="1")
            return main(arguments)

        children = [forked(lambda rank=rank: as_rank(rank)) for rank in range(2)]
        return [child.join(300) or child.exitcode for child in children]

    return run


def weights(folder):
    [path] = [*Path(folder).glob("nla/weights.safetensors"), *Path(folder).glob("model/*.safetensors")]
    return torch.cat([each.float().flatten() for _, each in sorted(load_file(path).items())])


@pytest.mark.parametrize(("name", "stage"), [("train", "rl"), ("reference", "rl"), ("finetune", "finetune")])
def test_ranks_stay_in_step_and_resume_to_the_same_bits(command, pair, monkeypatch, name, stage):
    end, log = schedule.Schedule.close, Run.log

    def noting(self):
        torch.save(dict(self.parameters), f"{self.stage}.{ranks.rank()}.pt")
        end(self)

    def dying(run, *row):
        log(run, *row)
        if row[:2] == (stage, 3) and ranks.rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(schedule.Schedule, "close", noting)
    monkeypatch.setattr(schedule, "CHECKPOINT_SECONDS", 0)
    assert pair(command(name, "whole")) == [0, 0] and Path(f"{stage}.0.pt").exists()
    for path in Path().glob("*.0.pt"):
        first, second = torch.load(path), torch.load(path.name.replace(".0.", ".1."))
        assert all(first[key].equal(second[key]) for key in first)
    with monkeypatch.context() as patch:
        patch.setattr(Run, "log", dying)
        assert pair(command(name, "broken")) == [1, -signal.SIGKILL]
    assert pair(command(name, "broken")) == [0, 0] and weights("broken").equal(weights("whole"))
    assert main(command(name, "alone")) == 0
    # A fine-tune splits each batch. An NLA's ranks each draw their own.
    assert torch.allclose(weights("alone"), weights("whole"), atol=1e-4) == (name == "finetune")


def test_ranks_capture_what_one_process_does(command, pair, model, monkeypatch):
    Path("a.txt").write_text("\n".join(texts := lists.beekeeping() * 2))
    monkeypatch.setattr(capture, "CHUNK_TOKENS", 500)
    assert pair([*command("capture", "run"), "data.path=a.txt", "model.dtype=float32"]) == [0, 0]
    store, alone = nla.Activations.load("run"), nla.capture(model, texts)
    assert store.header["chunks"] > 4 and store.index.equals(alone.index)
    assert torch.allclose(store.vectors(2), alone.vectors(2), atol=1e-6)


def test_a_timed_run_ends_on_both_ranks_and_keeps_its_number_of_them(train_arguments, pair, refused):
    timed = train_arguments(
        "run", "train.steps=null", "train.warm_steps=null", "train.tokens=null", "train.minutes=0.1"
    )
    assert pair(timed) == [0, 0] and min(nla.Report.load("run").results["steps"].values()) >= 1
    assert "number of ranks" in refused(timed)


def test_an_error_on_the_leader_ends_both_ranks(command, pair, capfd):
    Path("run").mkdir()
    Path("run/mine.txt").touch()
    assert pair(command("capture", "run")) == pair(command("timeline", "other")) == [1, 1]
    said = capfd.readouterr().err
    assert "not a run's" in said and "one process" in said and "Traceback" not in said


@pytest.mark.parametrize(
    "launcher",
    [
        "torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={}",
        "accelerate.commands.launch --multi_gpu --num_processes=2 --main_process_ip=127.0.0.1 --main_process_port={}",
    ],
)
def test_the_launchers_start_a_training(command, launcher):
    started = [sys.executable, "-m", *launcher.format(free_port()).split(), "-m", "nla", *command("train", "run")]
    printed = subprocess.run(started, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert printed.count("Report:") == 1 and '"number of ranks": "2"' in Path("run/run.json").read_text()
