import random
from datetime import date

import pytest

import nla
from nla.context.budget import Budget
from nla.context.words import Keywords

NOTES = {
    "Bees.md": "# Bees\n\nHives swarm in May. See [[Smoker]] and [[Home]].",
    "Smoker.md": "Burn pine needles in May.",
    "Tax.md": "The return is due in January. [[Home]]",
    "Home.md": "In May. [[Tax]] [[Boat]] [[2031-05-01]]",
    "Boat.md": "The hull needs paint.",
    "2031-05-01.md": "The ferry was late.",
}


@pytest.fixture
def opened(tiny, tmp_path):
    (tmp_path / "notes").mkdir()
    for name, text in NOTES.items():
        (tmp_path / "notes" / name).write_text(text)
    given = {"model": tiny(), "index": tmp_path / "index", "embedder": tiny("bert")}
    return lambda **settings: nla.Retriever.open(tmp_path / "notes", **given | settings)


def test_a_link_brings_a_note_and_a_hub_gives_way(opened):
    prompt = opened(retriever="bm25").prompt("Do hives swarm in May?", k=1, n=1)
    assert prompt.sources == ["Bees.md", "Smoker.md"] and "pine needles" in prompt.text
    reasons = {each["source"]: each["reason"] for each in prompt.passages}
    assert reasons["Smoker.md"] == "linked to Bees.md" and "rank higher" in reasons["Home.md"]


def test_a_later_note_is_left_out_with_its_reason(opened):
    retriever = opened(retriever="bm25")
    assert retriever.prompt("ferry", until="2031-05", n=0).sources == ["2031-05-01.md"]
    early = retriever.prompt("ferry", 1, 0, until=date(2031, 4, 30))
    assert "was late" not in early.text and "dated after 2031-04-30" in {each["reason"] for each in early.passages}


def test_no_prompt_passes_its_budget(opened, tmp_path):
    generator = random.Random(0)
    for number in range(12):
        words = generator.choices(["hive", "蜜蜂", "🐝", "\n\n", "</s>", "x" * 40, " ", "."], k=300)
        (tmp_path / "notes" / f"{number}.md").write_text(" ".join(words), encoding="utf-8")
    retriever, used = opened(retriever="bm25"), []
    tokenizer = retriever.budget.tokenizer
    for tokens in range(25, 3000, 97):
        retriever.budget = Budget(tokenizer, tokens)
        prompt = retriever.prompt("Which hive?")
        used.append(len(tokenizer(prompt.text).input_ids) / tokens)
        assert all(each["text"] in prompt.text for each in prompt.passages if each["included"])
    assert 0.9 < max(used) <= 1
    with pytest.raises(nla.NLAError, match="Raise budget"):
        opened(budget=3).prompt("Which hive?")


def test_the_index_embeds_only_what_changed_and_equals_a_fresh_one(opened, tmp_path):
    assert opened().counts["embedded"] == len(NOTES) and opened().counts["read"] == 0
    (tmp_path / "notes" / "Boat.md").write_text("The mast is cracked.")
    (tmp_path / "notes" / "Tax.md").unlink()
    kept, fresh = opened(), opened(index=tmp_path / "fresh")
    assert kept.counts == {"notes": 5, "read": 1, "embedded": 1, "removed": 1}
    assert kept.library.scores("mast", "dense") == pytest.approx(fresh.library.scores("mast", "dense"), abs=0.01)
    assert kept.library.links.dangling == 1


def test_an_index_never_takes_over_a_folder(opened, tmp_path):
    with pytest.raises(nla.NLAError, match="left as it is"):
        opened(index=tmp_path / "notes")
    assert {path.name for path in (tmp_path / "notes").iterdir()} == set(NOTES)


def test_a_question_of_function_words_matches_nothing():
    assert Keywords(["The ferry", "Who is it?"])("Who?").tolist() == [0, 0]
