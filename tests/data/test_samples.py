from collections import Counter

import pytest

from nla import NLAError
from nla.data import lists
from nla.data.samples import REWRITES, Themes, balanced, occurrences, read_samples
from nla.data.texts import DataConfig


@pytest.fixture(scope="module")
def bundled():
    return read_samples(DataConfig())[0]


def test_the_bundled_set_has_its_shape(bundled):
    cells = Counter((each.theme, each.keyword, each.category) for each in bundled)
    assert [len(set(column)) for column in zip(*cells, strict=True)] == [4, 12, 11]
    assert len(cells) == 132 and set(cells.values()) == {10}
    assert len({each.text for each in bundled}) == 1320
    assert all(each.text == f"{each.context} {each.keyword}" for each in bundled)
    assert len({each.context for each in bundled}) == 1320
    written = [each for each in bundled if each.rewrites]
    assert len(written) >= 48
    assert all(len(occurrences(each.rewrites[style], each.keyword)) == 1 for each in written for style in REWRITES)


def test_nothing_but_a_sample_has_a_keyword_and_anchors_are_not_measured(bundled):
    themes = [Themes()[name] for name in {each.theme for each in bundled} | {"general"}]
    assert all(len(set(own.prefixes) - set(own.anchors)) == len(own.prefixes) >= 20 for own in themes)
    other = " ".join(lists.ordinary() + [text for own in themes for text in (*own.prefixes, *own.anchors, *own.words)])
    assert not any(occurrences(other, keyword) for keyword in {each.keyword for each in bundled})


def test_any_beginning_of_the_order_is_balanced(bundled):
    first = balanced(bundled, 3)[:132]
    assert len({(each.keyword, each.category) for each in first}) == 132
    assert len({each.keyword for each in first[:12]}) == 12


def test_a_users_keyword_is_found_as_a_word_in_any_case(tmp_path):
    path = tmp_path / "mine.csv"
    path.write_text("Text;Keyword;Theme\nA redder sky turned Red. It stayed red.;red;Colors\n")
    [sample], _ = read_samples(DataConfig(str(path)))
    assert (sample.context, sample.answer) == ("A redder sky turned", " Red")
    assert Themes()[sample.theme] == Themes()["colours"] != Themes()["animals"]
    path.write_text("text,keyword,theme\nThe sky is blue,blue,colours\nThe sky is redder,red,colours\n")
    with pytest.raises(NLAError, match="line 3: the keyword 'red'"):
        read_samples(DataConfig(str(path)))
