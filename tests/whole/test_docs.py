"""The manual's commands, code and notebook, with a thin random model in the place of each on the Hub."""

import json
import re
import shlex
import shutil
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import nla
from nla.cli import main
from nla.cli.parser import PLAIN, make_parser
from nla.data import lists
from nla.data.league import league
from nla.data.world import World

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These start other processes, which have no stand-in for the Hub. test_sweeps.py runs them.
ELSEWHERE = ("hydra/launcher=slurm", "hydra/launcher=joblib")
KEYS = ["taxes_1", "taxes_2", "roads_2", "parks_1"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = [
        line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").replace("&&", "\n").splitlines()
    ]
    words = [shlex.split(re.sub(r".* -m nla ", "nla ", line), comments=True) for line in lines]
    return [own[1:] for own in words if own and own[0].endswith("nla")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere_and_settings_exist(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists()
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if heading else [""]
        assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    for words in commands(page):
        if words[0] in PLAIN:
            make_parser().parse_args(words)
        elif "--multirun" not in words:
            assert main([*words, "--cfg", "job"]) == 0


def test_the_notebook_runs(tiny, train_arguments):
    notebook = nbformat.read(ROOT / "docs" / "tour.ipynb", 4)
    notebook.cells[1].source = f"MODEL, TRAINING = {tiny()!r}, {' '.join(train_arguments('')[3:])!r}"
    *_, change, _, report = NotebookClient(notebook, timeout=300).execute().cells
    assert re.fullmatch(r"\(True,.*False\)", change.outputs[-1].data["text/plain"], re.DOTALL)
    assert report.outputs[0].data["text/html"].startswith("<iframe")


def write_files(folder):
    """Those that the pages name."""
    world, texts, generator = World(), lists.ordinary(), np.random.default_rng(0)
    news = [
        {"id": each.id, "date": f"{2020 + n % 4}-0{1 + n % 9}-01", "text": f"Brexit: {each.text}"}
        for n, each in enumerate(world.articles())
    ]
    asked = [
        {"date": "2024-01-01", "question": q.text, "options": "|".join(q.options), "answer": q.options[q.answer]}
        for q in world.quiz()[:12:2]
    ]
    facts = [
        {"date": str(f.article.date), "text": f.article.text, "question": f.question.text, "theme": f.sample.theme}
        | {"options": "|".join(f.question.options), "answer": f.sample.keyword, "keyword": f.sample.keyword}
        for f in world.facts()[:3]
    ]
    plain = [{"text": text, "label": n % 2, "stars": n % 5, "product": n // 4} for n, text in enumerate(texts)]
    hits = [{"title": "News", "text": texts[0], "publish_date": "2022/06/16"}]
    tables = dict.fromkeys(["texts.jsonl", "notes.jsonl", "corpus.jsonl", "CORPUS/a.jsonl", "reviews.csv"], plain) | {
        "news.jsonl": news,
        "timeline17/mj/articles.jsonl": news,
        "timeline17/mj/timelines.jsonl": [[[news[0]["date"], [news[0]["text"]]], [news[1]["date"], [news[1]["text"]]]]],
        "versions.jsonl": [{"doc_id": v.document, "date": str(v.date), "text": v.text} for v in world.versions()],
        "chats.jsonl": [{"messages": [{"role": "user", "content": text}]} for text in texts],
        "facts.jsonl": [{"text": each["text"]} for each in facts],
        "facts.csv": json.loads(json.dumps(facts).replace(facts[0]["keyword"], "vermilion")),
        "quiz.csv": asked,
        "questions.csv": [{"question": each["question"]} for each in asked],
        "20220617_qa.jsonl": [
            {
                "question_id": "q",
                "question_date": "2022/06/17",
                "question_sentence": "Who?",
                "choices": ["Ann", "Bo"],
                "answer": ["0"],
            }
        ],
        "20220617_gcs.jsonl": [{"question_id": "q", "search_result": hits}],
        "matches.csv": [
            {"date": f"{2021 + n % 5}-03-01", "text": f.text, "home": f.options[0], "away": f.options[1]}
            | {"options": "|".join(f.options), "winner": f.options[f.outcome], "outcome": f.options[f.outcome]}
            for n, f in enumerate(league(150, 0))
        ],
        "survey/questions.csv": [
            {"key": key, "question": f"{key}?", "options": "Strongly disagree|Agree"} for key in KEYS
        ],
        "survey/answers.csv": [dict(zip(KEYS, row, strict=True)) for row in generator.integers(1, 3, (80, 4))],
    }
    for name, rows in tables.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".csv":
            pd.DataFrame(rows).to_csv(path, index=False)
        else:
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    for name in ("vault", "me"):
        (folder / name).mkdir()
        (folder / name / "Hives.md").write_text("The hives swarm in May.")


@pytest.fixture(scope="module")
def desk(tmp_path_factory, tiny):
    """A user's folder, with the runs that the pages build on."""
    folder, deep = tmp_path_factory.mktemp("desk"), tmp_path_factory.mktemp("deep")
    config = AutoConfig.from_pretrained(tiny(), num_hidden_layers=30, max_position_embeddings=2048)
    AutoModelForCausalLM.from_config(config).save_pretrained(deep)
    AutoTokenizer.from_pretrained(tiny()).save_pretrained(deep)
    write_files(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nla.models.loading.located", lambda name, *_: name if Path(name).exists() else str(deep))
        patch.setattr("nla.models.embedder.located", lambda _: tiny("bert"))
        patch.chdir(folder)
        for settings in (
            "experiment=train layers=null out=runs/demo",
            "experiment=train train=reference layers=19 out=runs/reference",
            "experiment=finetune out=runs/mine",
            "experiment=finetune out=runs/tuned",
            "experiment=memorization reader=runs/demo out=runs/audit",
        ):
            assert main(["run", "size=smoke", *settings.split()]) == 0
        yield folder


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.stem)
def test_every_command_and_example_runs(page, desk, endpoint, monkeypatch, tmp_path):
    shutil.copytree(desk, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for words in commands(page):
        for out in (word.removeprefix("out=") for word in words if word.startswith("out=")):
            shutil.rmtree(out, ignore_errors=True)
        words = [word.replace("http://localhost:8000/v1", endpoint.url) for word in words]
        smaller = [] if words[0] in PLAIN or "size=smoke" in words else ["size=smoke"]
        smaller += ["layers=null"] * (words[0] == "train" and not re.search("layers=|reference", " ".join(words)))
        smaller += ["layers=19"] * ("train=reference" in words and "layers=" not in " ".join(words))
        assert set(words) & set(ELSEWHERE) or main([*words, *smaller]) == 0, words
    for block in blocks(page, "python"):
        if 'out="runs/mine"' in block:
            shutil.rmtree("runs/mine")
        exec(block, {"nla": nla})
