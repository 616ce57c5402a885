import random
import unicodedata

import pytest

from nla.context.links import Links
from nla.data.notes import parse_note

OTHERS = {"Folder/My Note.md": "---\naliases: [Nickname]\n---\nText.", "Else.md": "Text."}
FORMS = [
    "[[My Note]]",
    "[[my note]]",
    "[[Folder/My Note.md]]",
    "[[My Note#Heading|label]]",
    "[[My Note#^block]]",
    "![[My Note]]",
    "[label](Folder/My%20Note.md#part)",
    "[[nickname]]",
    "| a |\n|---|\n| [[My Note\\|label]] |",
    '---\nrelated: "[[My Note]]"\n---\nText.',
    "[[My Note]]\n\n[My Note]: <Folder/My Note.md>",
]
NO_LINKS = [
    "`[[My Note]]`",
    "```\n[[My Note]]\n```",
    "Text.\n\n    [[My Note]]",
    "[site](https://example.org/Else.md)",
    "![[picture.png]] and [[#A heading]]",
]


def linked(text, others=OTHERS, name="Start.md"):
    notes = [parse_note(*each) for each in {name: text, **others}.items()]
    links = Links(notes)
    return {notes[number].name for number in links.neighbours[0]}, links.dangling


@pytest.mark.parametrize("text", FORMS)
def test_every_form_of_link_is_followed(text):
    assert linked(text) == ({"Folder/My Note.md"}, 0)


@pytest.mark.parametrize("text", NO_LINKS)
def test_code_addresses_and_attachments_are_no_links(text):
    assert linked(text) == (set(), 0)


def test_a_repeated_name_goes_to_the_nearest_note_and_a_missing_one_dangles():
    others = {"a/Index.md": "", "b/c/Index.md": "", unicodedata.normalize("NFD", "Café.md"): ""}
    found, dangling = linked("[[Index]] [[Café]] [[Nowhere]]", others, "b/Start.md")
    assert found == set(others) - {"a/Index.md"} and dangling == 1


@pytest.mark.parametrize(
    "text",
    ["# A\none\n\n---\n\ntwo\n\n---\n\nthree", "---\none\n\n---\ntwo three", "---\nrole: one\n---\ntwo\n\n[^1]: three"],
)
def test_rules_properties_and_footnotes_lose_no_text(text):
    note = parse_note("a.md", text)
    assert all(word in " ".join(note.passages) for word in ("one", "two", "three")) and not note.links


@pytest.mark.parametrize("field", ["15 August 2024", "2024/08/15", '"[[2024-08-15]]"', "2024-08-15\ntitle: a: b", None])
def test_a_date_is_read_however_it_is_written(field):
    note = parse_note("a.md", f"---\ndate: {field}\n---\nText.") if field else parse_note("20240815 log.md", "")
    assert str(note.date) == "2024-08-15"


def test_any_mixture_of_marks_keeps_its_words_and_its_link():
    generator = random.Random(0)
    marks = ["[", "]", "[[", "|", "#", "*", "(", ")", "\\", "!", "\n\n", " ", "- ", "> ", "word"]
    for _ in range(200):
        noise = "".join(generator.choices(marks, k=generator.randrange(400)))
        text = f"See [[Else]].\n\n{noise}"
        assert "Else.md" in linked(text)[0]
        assert "".join(parse_note("a.md", text).passages).count("word") == noise.count("word")
