from datetime import date

import numpy as np
import pytest

from nla import NLAError
from nla.data.dates import parse_dates, without_dates
from nla.data.forecasts import ForecastConfig, read_forecasts
from nla.data.league import league


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-01", "2024-01-31T23:00:00+09:00"],
        ["01/02/2024", "31/01/2024"],
        ["2/1/2024 0:00", "1/31/2024"],
        ["1.2.2024", "31.01.2024"],
        ["1 Feb 2024", "January 31st, 2024"],
        ["2024/02/01", "20240131"],
        ["2024-02-01", "31-01-2024"],
    ],
)
def test_dates_as_people_write_them(cells):
    assert parse_dates(cells, "ab") == [date(2024, 2, 1), date(2024, 1, 31)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024-01-01", "01/02/2024"], "b: 01/02/2024 may put"),
        (["13/01/2024", "01/13/2024"], "may put"),
        (["31/01/24"], "century"),
        (["45322"], "not a date"),
        (["3 May"], "not a date"),
        (["2024-02-30"], "not a date"),
    ],
)
def test_a_doubtful_date_is_refused_with_its_place(cells, message):
    with pytest.raises(NLAError, match=message):
        parse_dates(cells, "ab"[: len(cells)])


def test_dates_are_masked_and_other_numbers_stay():
    text = "On 3rd May 2019, March 4, 2020-01-31 and 1/2/2021, in 2002/03: Marches of 250 for 7."
    assert without_dates(text) == "On [date], [date], [date] and [date], in [date]: Marches of 250 for 7."


def test_a_table_is_read_in_order_of_date_and_ties_are_counted(tmp_path):
    rows = [
        "Day;Text;Home;Away;Winner;P",
        "14.01.2024;A v B;A;B;b;0,25",
        "02.01.2024;In 2024;B;C;B;0,5",
        "03.01.2024;x;A;C;tie;0,5",
    ]
    (tmp_path / "t.csv").write_text("\n".join(rows))
    config = ForecastConfig(
        str(tmp_path / "t.csv"), date="day", options=["home", "away"], outcome="winner", baseline=["p"]
    )
    (first, second), notes = read_forecasts(config)
    assert (first.id, first.text, second.outcome, second.baseline) == ("1", "In 2024", 1, (0.25, 0.75))
    assert second.prompts == ("2024-01-14: A v B A or B? Answer:", "2024-01-14: A v B B or A? Answer:")
    assert "Left out 1 rows" in notes[-1] and "'tie'" in notes[-1] and "line 4" in notes[-1]
    config.outcome = "p"
    with pytest.raises(NLAError, match="line 2: the outcome '0,25' is none of the options"):
        read_forecasts(config)


def test_the_league_rewards_skill_in_finals_and_a_shift_changes_only_later_matches():
    plain, shifted = league(2000, 0), league(2000, 0, shifted_from=1000)
    assert plain[:1000] == shifted[:1000] and len({each.text.partition(":")[0] for each in plain}) == 2000
    decided = [each for each in shifted if "fresh" in each.text and "injured" in each.text]
    for kind, share in (("final", 0.87), ("friendly", 0.5)):
        right = [f"fresh {each.options[each.outcome]}" in each.text for each in decided if kind in each.text]
        assert np.mean(right) == pytest.approx(share, abs=0.05)
