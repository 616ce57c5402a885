import json
import shutil
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import nla
from nla.cli import main
from nla.data import lists
from nla.learning import schedule
from nla.runs.folder import Run


def results(folder):
    return json.loads((folder / "results.json").read_text())


def same_weights(first, second):
    a, b = (load_file(folder / "nla" / "weights.safetensors") for folder in (first, second))
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def curves(folder):
    return [json.loads(line) | {"seconds": 0} for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, train_arguments):
    folders = {}

    def folder(recipe):
        if recipe not in folders:
            folders[recipe] = tmp_path_factory.mktemp(recipe)
            assert main(train_arguments(folders[recipe], f"train={recipe}")) == 0
        return folders[recipe]

    return folder


def test_a_run_learns_and_leaves_its_files(trained):
    found, report = results(trained), nla.Report.load(trained)
    assert report.estimate("fve", "final").low > report.estimate("fve", "shuffled").high + 0.3
    assert found["fve"]["last_five"] > found["fve"]["last_token"] > found["fve"]["shuffled"]
    assert found["claims"]["current_token"]["decoding"] > 0.3 > found["claims"]["current_token"]["chance"]
    assert found["steps"]["rl"] == 3 and found["seconds"] > 0 and "warm_start" in found["fve"]
    assert report.tables["layers"]["layer"].tolist() == [0, 1, 2]
    kinds = {path.suffix for path in trained.rglob("*") if path.is_file() and path.name != ".lock"}
    assert kinds == {".yaml", ".json", ".jsonl", ".html", ".parquet", ".safetensors"}


def test_rl_raises_the_reward_and_moves_both_halves(train_arguments, tmp_path):
    rl = [
        "train.steps=40",
        "train.rl.vectors=32",
        "train.rl.group=8",
        "train.rl.learning_rate=0.002",
        "train.rl.beta=0.001",
    ]
    assert (
        main(train_arguments(tmp_path, "layers=[1]", "train.warm_steps=2", "train.tokens=12000", "held_out=300", *rl))
        == 0
    )
    report = nla.Report.load(tmp_path)
    assert report.estimate("gain", "rl").low > 0 and report.estimate("gain", "rl_independent").low > 0
    warm, final = (load_file(tmp_path / "nla" / f"{name}.safetensors") for name in ("warm_start", "weights"))
    assert {name.split(".")[0] for name in warm if not torch.equal(warm[name], final[name])} == {
        "verbalizer",
        "reconstructor",
    }
    assert curves(tmp_path)[-1]["kl"] > 0


@pytest.mark.parametrize(
    ("recipe", "stage", "step"),
    [("compact", "verbalizer", 17), ("compact", "reconstructor", 1), ("compact", "rl", 2), ("reference", "rl", 2)],
)
def test_a_stopped_run_resumes_to_the_same_bits(train_arguments, unbroken, tmp_path, monkeypatch, recipe, stage, step):
    expected, log, logged = unbroken(recipe), Run.log, []

    def stopping(run, *row):
        log(run, *row)
        logged.append(row[:2])
        if logged.count((stage, step)) == 1 and row[:2] == (stage, step):
            raise KeyboardInterrupt

    monkeypatch.setattr(schedule, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Run, "log", stopping)
    assert main(train_arguments(tmp_path, f"train={recipe}")) == 130
    with pytest.raises(nla.NLAError, match="did not finish"):
        nla.NLA.load(tmp_path)
    assert main(train_arguments(tmp_path, f"train={recipe}")) == 0
    assert len(logged) == len(set(logged)) + 1
    assert same_weights(tmp_path, expected) and curves(tmp_path) == curves(expected)
    assert results(tmp_path)["fve"] == results(expected)["fve"]


def test_a_killed_process_resumes_to_the_same_bits(train_arguments, unbroken, tmp_path):
    process = subprocess.Popen([sys.executable, "-m", "nla", *train_arguments(tmp_path)], stderr=subprocess.DEVNULL)
    while process.poll() is None and not (tmp_path / "scratch/training_text/0/index/000000.parquet").exists():
        time.sleep(0.005)
    process.kill()
    assert process.wait() != 0
    assert main(train_arguments(tmp_path)) == 0
    assert same_weights(tmp_path, unbroken("compact"))


def test_a_finished_run_is_never_touched(train_arguments, unbroken, tmp_path, refused):
    run = shutil.copytree(unbroken("compact"), tmp_path / "run")

    def stamps():
        return {path: path.stat().st_mtime_ns for path in run.rglob("*.*") if path.name != ".lock"}

    before = stamps()
    assert main(train_arguments(run)) == 0
    assert "seed=0, not 1" in refused(train_arguments(run, "seed=1"))
    assert stamps() == before


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("model.name=./no/such/model", "Cannot load the model"),
        ("layers=[3]", "no layer 3"),
        ("train.minuts=3", "train.minuts"),
        ("train.minutes=soon", "soon"),
        ("train.minutes=-1", "train.minutes=-1"),
        ("train.minutes=nan", "train.minutes=nan"),
        ("tracking=mlflow", "Choose from none, offline, wandb"),
        ("data.path=missing, (1).csv", "no file or folder missing, (1).csv"),
        ("train.window=999", "999 tokens"),
        ("what", "what"),
        ("--seed=1", "name=value"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(train_arguments, tmp_path, refused, override, cause):
    assert cause in refused(train_arguments(tmp_path / "run", override))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("text", ["\n\n", "Too short.\n"])
def test_too_little_text_is_refused_at_once(train_arguments, tmp_path, refused, text):
    (tmp_path / "a.txt").write_text(text)
    assert "text" in refused(train_arguments(tmp_path / "run", f"data.path={tmp_path / 'a.txt'}"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("target", "cause"), [("shutil.disk_usage", "disk"), ("psutil.virtual_memory", "memory")])
def test_room_is_checked_first(train_arguments, tmp_path, refused, monkeypatch, target, cause):
    monkeypatch.setattr(target, lambda *_: SimpleNamespace(free=10**6, available=10**6))
    assert f"Too little {cause}" in refused(train_arguments(tmp_path / "run"))
    assert not (tmp_path / "run").exists()


def test_a_diverging_loss_stops_the_run(train_arguments, tmp_path, refused):
    assert "NaN at step" in refused(train_arguments(tmp_path, "train.learning_rate=1e30"), midway=True)
    assert not (tmp_path / "results.json").exists()


def test_a_timed_run_on_the_users_chats_records_its_steps_and_uses_no_network(train_arguments, tmp_path, monkeypatch):
    chats = [{"messages": [{"role": "user", "content": text * 3}]} for text in lists.openings()]
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, [*chats, {"messages": []}])))
    attempts = []
    # TRL sends no telemetry under CI, which would hide it from this test.
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address) or [])
    timed = ["train.steps=null", "train.warm_steps=null", "train.minutes=0.1", "topics=[Beekeeping]"]
    assert (
        main(train_arguments(tmp_path / "run", f"data.path={tmp_path / 'chats.jsonl'}", *timed, family="gemma2")) == 0
    )
    report = nla.Report.load(tmp_path / "run")
    assert min(report.results["steps"].values()) >= 1 and "1 empty" in report.notes[0] and not attempts
    assert "Beekeeping" in nla.NLA.load(tmp_path / "run").autoencoder.lexicon.topics


@pytest.mark.parametrize(("family", "more"), [("gpt2", "train=reference"), ("gpt_neox", "model.dtype=bfloat16")])
def test_other_families_and_bfloat16_train_and_reload(train_arguments, tmp_path, family, more):
    assert main(train_arguments(tmp_path, more, "train.warm_steps=4", family=family)) == 0
    reader = nla.NLA.load(tmp_path, dtype="float32")
    assert reader.reconstruct(['Reading "the".'], 1).isfinite().all()


def test_a_run_on_little_text_ends_before_its_time(train_arguments, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(lists.openings()[:30]))
    timed = ["train.steps=null", "train.warm_steps=null", "train.minutes=5"]
    assert main(train_arguments(tmp_path / "run", f"data.path={tmp_path / 'a.txt'}", *timed)) == 0
    report = nla.Report.load(tmp_path / "run")
    assert report.results["steps"]["verbalizer"] == 100 and "too few" in report.warnings[-1]


def test_offline_tracking_holds_metrics_and_decodings(train_arguments, tmp_path):
    assert main(train_arguments(tmp_path, "tracking=offline")) == 0
    (record,) = (tmp_path / "wandb").glob("offline-run-*/*.wandb")
    assert b"verbalizer/loss" in record.read_bytes() and b"rl/reward" in record.read_bytes()
    (table,) = record.parent.rglob("decodings*.table.json")
    assert len(json.loads(table.read_text())["data"]) == results(tmp_path)["vectors"]
