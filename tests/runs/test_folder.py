import pytest
import torch

from nla import NLAError
from nla.runs.files import read_json, read_tensors, replacing, write_tensors
from nla.runs.folder import RunConfig, open_run


def test_a_stage_runs_once_and_a_cut_log_line_is_dropped(tmp_path):
    config, calls = RunConfig(out=str(tmp_path)), []
    for _ in range(2):
        with open_run(config, {}) as run:
            assert run.stage("a", lambda: calls.append(1) or {"steps": 4})["steps"] == 4
            run.rewind("b", 0)
            run.log("b", 1, {"loss": 2.0})
            assert len(run.metrics()) == 1
        with (tmp_path / "metrics.jsonl").open("a") as file:
            file.write('{"stage": "b", "st')
    assert calls == [1]


def test_other_settings_inputs_writers_and_files_are_refused(tmp_path):
    config = RunConfig(out=str(tmp_path / "run"))
    with open_run(config, {"text": "1"}), pytest.raises(NLAError, match="Another process"):
        open_run(config, {"text": "1"}).__enter__()
    for other, inputs, cause in [
        (RunConfig(out=config.out, seed=1), {"text": "1"}, "seed=0, not 1"),
        (config, {"text": "2"}, "text has changed"),
        (RunConfig(out=str(tmp_path)), {}, "not a run's"),
    ]:
        with pytest.raises(NLAError, match=cause):
            open_run(other, inputs).__enter__()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "weights"
    write_tensors(path, {"a": torch.ones(2)})
    with pytest.raises(NLAError, match="NaN"):
        write_tensors(path, {"a": torch.tensor([torch.nan])})
    with pytest.raises(KeyboardInterrupt), replacing(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert read_tensors(path)[0]["a"].tolist() == [1, 1] and list(tmp_path.iterdir()) == [path]


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "a.json").write_text('{"format_version": 99}')
    with pytest.raises(NLAError, match="format version 99"):
        read_json(tmp_path / "a.json")
