import json
import subprocess
import sys

import pytest
import torch

import nla
from nla.autoencoder.grid import Grid
from nla.cli import main

TEXT = 'He said, "a=[1]" ${x} \x1b[31m[bold]and left.'


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_help_imports_nothing_heavy():
    code = "import sys, nla.cli; nla.cli.make_parser(); print({'torch', 'hydra', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_decode_prints_what_python_gives(trained, reader, capsys, tmp_path):
    assert main(["decode", str(trained), "--json", TEXT, "--layers", "0,2", "--positions=-3:"]) == 0
    printed = capsys.readouterr()
    cells = [cell for cell in json.loads(printed.out) if cell["layer"] == 2]
    expected = reader.decode(nla.capture(reader.model, [TEXT], [2]).vectors(2)[-3:], layer=2)
    assert [cell["text"] for cell in cells] == [d.text for d in expected]
    assert printed.err.startswith("Decoding a 2 x 3 grid of layers and tokens will take about")
    assert len(list(tmp_path.glob("runs/decode-*/report.html"))) == 1


def test_decode_reads_a_file_and_keeps_control_codes_off_the_terminal(trained, capsys, tmp_path):
    (tmp_path / "a.txt").write_text(f"{TEXT}\n\nThe end")
    assert main(["decode", str(trained), "--file", "a.txt", "--out", "page"]) == 0
    printed = capsys.readouterr()
    assert "\x1b" not in printed.out and "\\x1b" in printed.out and "1 empty" in printed.err
    assert set(nla.Report.load("page").tables["grid"]["document"]) == {0, 2}


def test_an_untrained_layer_is_refused_or_marked(reference_run, refused, capsys):
    command = ["decode", str(reference_run), "The King", "--layers", "0,1", "--json"]
    assert "not trained on layer 0" in refused(command)
    assert main([*command, "--untrained"]) == 0
    assert {(cell["layer"], cell["read_as"]) for cell in json.loads(capsys.readouterr().out)} == {(0, 1), (1, 1)}


def test_a_thinned_grid_fits_and_keeps_each_last_token(reader):
    whole = Grid.make(reader, ["The King had three daughters. " * 10, "He was"], reader.layers)
    thin = whole.thinned(30)
    assert thin.cells <= 38 < whole.cells and 1 in thin.layers
    assert [p.keep[-1] for p in thin.passages] == [p.keep[-1] for p in whole.passages]
    assert whole.thinned(30, layers=False, positions=False) == whole


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([" "], "empty"),
        ([], "either"),
        (["a", "--layers", "9"], "no layer 9"),
        (["a", "--positions", "x"], "positions"),
    ],
)
def test_decode_mistakes(trained, refused, arguments, cause):
    assert cause in refused(["decode", trained, *arguments])


def test_steer_prints_its_control(trained, capsys):
    assert main(["steer", str(trained), "The King had", 'Food. Reading "of the". Expects "and".']) == 0
    assert [line.split(":")[0].strip() for line in capsys.readouterr().out.splitlines()] == [
        "decoding",
        "plain",
        "steered",
        "random",
    ]


def test_capture_and_a_sweep(tiny, model, tmp_path):
    (tmp_path / "a.csv").write_text("text\nThe King had three\n\nHe was\n")
    command = [
        "run",
        "experiment=capture",
        f"model.name={tiny()}",
        "model.dtype=float32",
        "data.path=a.csv",
        "out=sweep",
    ]
    assert main([*command, "--multirun", "layers=[0],[2:]", "positions=1:", "parquet=true"]) == 0
    store = nla.Activations.load("sweep/1")
    expected = nla.capture(model, ["The King had three", "He was"], [2], positions=slice(1, None)).vectors(2)
    assert store.layers == [2] and set(store.index["document"]) == {0, 2}
    assert torch.allclose(store.vectors(2), expected, atol=1e-5)
    assert torch.equal(nla.read_parquet("sweep/1/layer_2.parquet")[0], store.vectors(2))
    assert nla.Report.load("sweep/0").results["empty_rows"] == 1


@pytest.mark.parametrize("recipe", ["trained", "reference_run"])
def test_evaluate_reports_every_measure(request, recipe, endpoint):
    endpoint.answer = lambda prompt: (
        prompt.rpartition("Note: ")[2].removesuffix("\nSentence:").replace("Expects", "It predicts")
    )
    sizes = ["held_out=100", "per_layer=16", "costly=12", "fitting_passages=60", "reworded=8", "samples=3", "best_of=3"]
    writer = ["writer.model=any", f"writer.url={endpoint.url}"]
    assert main(["evaluate", str(request.getfixturevalue(recipe)), "out=judged", *sizes, *writer]) == 0
    report = nla.Report.load("judged")
    assert all(report.results[name] for name in ("claims", "trust", "continuation", "splice_kl", "fluency", "steering"))
    assert ("beam" in report.results["search"]) == (recipe == "trained")
    assert report.results["reworded"]["changed"] > 0
    if recipe == "trained":
        assert report.results["reworded"]["fve"] == pytest.approx(report.results["reworded"]["original"], abs=1e-4)


def test_report_draws_again_and_compares(trained, reference_run, tmp_path, refused):
    assert main(["report", str(trained), "--out", "again.html"]) == 0
    assert (tmp_path / "again.html").read_text() == (trained / "report.html").read_text()
    assert main(["report", str(trained), str(reference_run)]) == 0
    assert "<td>train.recipe</td><td>compact</td><td>reference</td>" in (tmp_path / "runs/comparison.html").read_text()
    assert "holds no report" in refused(["report", "nowhere"])
    assert "choose from" in refused(["run", "experiment=nothing"])
