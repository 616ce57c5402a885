from datetime import date

import pytest

from nla.data.forecasts import Forecast
from nla.learning.rewrites import fault, rewrite

TEXT = 'On 3 May 2019 in Cape Town, South Africa (4 wins in 5) host India. Kohli said: "We are ready to go."'
MATCH = Forecast("0", date(2019, 5, 3), TEXT, ("India", "South Africa"), 0)


def test_masking_hides_names_and_dates_and_keeps_the_outcome_on_its_side():
    [masked] = rewrite([MATCH], "mask")
    assert masked.forecast.text == 'On [date] in X, Side A (4 wins in 5) host Side B. X said: "We are ready to go."'
    assert masked.forecast.options[masked.forecast.outcome] == "Side B"
    [asked] = rewrite([Forecast("0", MATCH.date, "Will it rain in Paris?", ("yes", "no"), 1)], "mask")
    assert asked.forecast.options == ("yes", "no") and "Paris" not in asked.forecast.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Folks, in Cape Town it's India against South Africa, with 4 wins in 5.", ""),
        ("In Cape Town it's South Africa, with 4 wins in 5.", "drops an option"),
        ("In Cape Town it's India against South Africa, with 4 wins.", "drops a number"),
        ("In Cape Town it's India against South Africa, with 4 wins in 5 and 300 runs.", "adds a number"),
        ("In Cape Town India beat South Africa, with 4 wins in 5.", "adds an outcome"),
        ("Preview: In Cape Town, South Africa (4 wins in 5) host India.", "copies the preview"),
        ("It's India against South Africa, with 4 wins in 5.", "drops a name"),
    ],
)
def test_a_rewrite_must_keep_the_facts_and_add_no_outcome(text, expected):
    assert fault(TEXT.partition(" Kohli")[0], text, MATCH.options) == expected


def test_the_writer_sees_no_quotation_and_no_outcome():
    asked = []
    rewrite(
        [MATCH, Forecast("1", MATCH.date, TEXT, MATCH.options, 1)],
        "podcast",
        lambda prompts: asked.extend(prompts) or ["", ""],
    )
    assert asked[0] == asked[1] and "ready to go" not in asked[0] and "host India" in asked[0]
