import random

import pytest

from nla.autoencoder.claims import invented
from nla.autoencoder.description import Description
from nla.autoencoder.reader import Decoding

PIECES = [
    " the",
    "ing",
    '"',
    ' "',
    "\\",
    "\n",
    " ",
    "…",
    "…so",
    " Expects",
    " Reading",
    ". ",
    "é",
    "35",
    "“",
    "”",
    ", ",
]


def test_the_sentence():
    description = Description("Cricket", " India won by 35", (" runs", "0", "."))
    assert str(description) == 'Cricket. Reading "India won by 35". Expects "runs", "…0" or ".".'


def test_any_description_is_read_back_from_its_string():
    generator = random.Random(0)
    for _ in range(3000):
        quote = "".join(generator.choices(PIECES, k=generator.randint(1, 5)))
        description = Description("Law and crime", quote, tuple(generator.sample(PIECES, 3)))
        assert Description.parse(str(description)) == description


@pytest.mark.parametrize(
    "text",
    [
        'Expects "runs". Reading "India won',
        "It reads “India won”, and predicts “runs”.",
        'After "India won", the next word should be "runs".',
    ],
)
def test_other_wordings_are_understood(text):
    description = Description.parse(text)
    assert (description.quote, description.expected) == (" India won", (" runs",))


def test_invented_and_recurring_words():
    text = 'Cricket. Reading "…dia lost by 35". Expects "runs".'
    assert invented(text, "India won by 35") == ["lost"]
    assert invented('Reading "dia won"', "India won") == ["dia"]
    decoding = Decoding(text, 0.5, 0.9, 1, False, ("Cricket runs", "Cricket lost", "Football runs"))
    assert decoding.recurring == ["Cricket", "runs"]
