from datetime import date, timedelta

import numpy as np
import pytest
from scipy import sparse

from nla.context.briefing import briefing, fitted
from nla.context.budget import Budget
from nla.context.events import markov_clusters
from nla.context.sentences import Sentences, about, mentioned
from nla.context.timeline import METHODS, Summariser
from nla.data.articles import Article
from nla.probes.timelines import aligned_rouge, date_f1

FRIDAY = date(2009, 6, 26)


@pytest.mark.parametrize(
    ("sentence", "days"),
    [
        ("He died on Thursday.", [date(2009, 6, 25)]),
        ("A report is due on Monday.", [date(2009, 6, 29)]),
        ("On Thursday 18 June, and on March 3 , 2005 .", [date(2009, 6, 18), date(2005, 3, 3)]),
        ("It began on December 2, and ended yesterday.", [date(2008, 12, 2)]),
        ("He left on Monday due to ill health.", [date(2009, 6, 22)]),
        ("The vote will be held on 1 December.", [date(2009, 12, 1)]),
        ("In May 3,000 people came; on 31 June nobody.", []),
    ],
)
def test_mentions_are_resolved_against_the_day_of_publication(sentence, days):
    assert mentioned(sentence, FRIDAY) == set(days)


def test_a_wrapped_sentence_is_whole_and_a_headline_stands_apart():
    text = "Barrier approved\nThe council voted\nfor it,\nMayor Quill said."
    assert Sentences([Article("", FRIDAY, text)]).texts == [
        "Barrier approved",
        "The council voted for it, Mayor Quill said.",
    ]


def test_markov_clustering_cuts_a_weak_bridge():
    graph = np.kron(np.eye(2), np.ones((4, 4)))
    graph[3, 4] = graph[4, 3] = 0.2
    assert markov_clusters(sparse.csr_array(graph)).tolist() == [0] * 4 + [1] * 4


@pytest.fixture
def news():
    """A report on something else each day, and a flood that five articles tell of."""
    routine = [Article(str(n), FRIDAY + timedelta(n), f"It was item{n + 20}.") for n in range(-20, 20)]
    said = ("broke the dam", "drowned the mill", "closed the road", "reached the church", "took the bridge")
    flood = [Article(s, FRIDAY + timedelta(n // 3), f"On 26 June the river flood {s}.") for n, s in enumerate(said)]
    return sorted(routine + flood, key=lambda article: article.date)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_puts_a_planted_event_first(news, method):
    first, *rest = Summariser(Sentences(news), news[0].date, news[-1].date).timeline(method, 3, 1)
    assert first.date == FRIDAY and "flood" in first.sentences[0] and len({each.date for each in rest}) == 2


def test_a_briefing_keeps_its_most_important_dates_within_the_budget(news, model):
    summariser, sizes = Summariser(Sentences(news), news[0].date, news[-1].date), []
    for tokens in (60, 200, 400):
        entries = fitted(summariser, METHODS[0], None, 1, Budget(model.tokenizer, tokens))
        assert len(model.tokenizer(briefing(entries)).input_ids) <= tokens and entries[0].date == FRIDAY
        sizes.append(len(entries))
    assert sizes[0] < sizes[1] < sizes[2]


def test_a_topic_keeps_the_articles_with_its_words(news):
    assert [each.id for each in about(news, "Flooded mills, bridges")] == ["drowned the mill", "took the bridge"]


def test_scores_match_a_worked_example():
    gold, made = {10: ["a", "b"], 20: ["c", "d"]}, {10: ["a", "x"], 21: ["c", "d"]}
    assert date_f1([made], [gold]).value == 0.5 and aligned_rouge([gold], [gold]).value == 1
    # One word on the day, and two a day late at half their weight.
    assert aligned_rouge([made], [gold]).value == pytest.approx(2 / 4)
