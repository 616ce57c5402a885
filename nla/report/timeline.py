"""A timeline as a report, and every method's scores against reference timelines."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date

import pandas as pd

from nla.context.budget import Budget
from nla.context.timeline import METHODS, Entry, Summariser
from nla.context.words import stems
from nla.data.articles import Article, Timeline
from nla.probes.timelines import Words, aligned_rouge, date_f1, date_f1_gain
from nla.report.report import Figure, Report, Series, Table

# Date-F1 and aligned ROUGE-1 on all of Timeline17 (Gholipour Ghalandari and Ifrim, ACL 2020).
PUBLISHED = {"events": "0.407, 0.082", "datewise": "0.544, 0.120"}
MOST_BARS = 200


def summarise(
    entries: Sequence[Entry],
    articles: Sequence[Article],
    text: str,
    budget: Budget,
    topic: str | None,
    notes: list[str],
) -> Report:
    ordered, tokens = sorted(entries, key=lambda each: each.date), budget.count(text)
    rows = [{"date": str(e.date), "importance": float(e.importance), "sentences": e.sentences} for e in ordered]
    days, said = [str(each.date) for each in ordered], [" ".join(each.sentences) for each in ordered]
    stems = Series("Chosen dates", days, [float(each.importance) for each in ordered], labels=said)
    caption = "Hover over a date to read it. Grey is the number of articles a day, on its own scale."
    return Report(
        f"A timeline of {topic or 'events'}",
        f"The briefing, in briefing.txt, has {len(entries)} dates from {days[0]} to {days[-1]}, in {tokens:,} of "
        f"{budget.tokens:,} tokens.",
        {"briefing": text, "tokens": tokens, "budget": budget.tokens, "articles": len(articles), "timeline": rows},
        notes=notes,
        figures=[Figure("The timeline", caption, "stems", "", "importance", [_volume(articles), stems])],
        summaries=[Table("Its entries", "", ["Date", ""], [list(pair) for pair in zip(days, said, strict=True)])],
        tables={"timeline": pd.DataFrame(rows)},
        texts={"The briefing": text},
    )


def add_scores(report: Report, summariser: Summariser, references: Sequence[Timeline], method: str, seed: int) -> None:
    """As in the paper, a reference sets the span, the number of dates and the sentences for each."""
    made: dict[str, list[Words]] = {}
    for gold in references:
        own, sizes = summariser.between(min(gold), max(gold)), list(map(len, gold.values()))
        counts = len(gold), max(1, round(sum(sizes) / len(sizes)))
        timelines = {name: own.timeline(name, *counts) for name in METHODS} | {"random": own.random(*counts, seed)}
        for name, entries in timelines.items():
            made.setdefault(name, []).append(_words({each.date: each.sentences for each in entries}))
    wanted = list(map(_words, references))
    found = {
        name: {"date_f1": date_f1(own, wanted)} | {f"rouge_{n}": aligned_rouge(own, wanted, n) for n in (1, 2)}
        for name, own in made.items()
    }
    gains = {name: date_f1_gain(made[method], own, wanted) for name, own in made.items() if name != method}
    report.add({"scores": found, "date_f1_gain_over": gains})
    cells = [
        [
            name,
            *(f"{each}" for each in own.values()),
            f"{gains[name]:+.3f}" if name in gains else "",
            PUBLISHED.get(name, ""),
        ]
        for name, own in found.items()
    ]
    columns = [
        "Method",
        "Date-F1",
        "Aligned ROUGE-1",
        "Aligned ROUGE-2",
        f"Date-F1 of {method}, less this",
        "Published",
    ]
    caption = "With the reference's span and sizes. The published Date-F1 and ROUGE-1 are on all of Timeline17."
    report.summaries.insert(0, Table("Against the reference", caption, columns, cells))
    report.finding += (
        f" At the reference's size, {method} has a Date-F1 of {found[method]['date_f1']} and an aligned ROUGE-1 of "
        f"{found[method]['rouge_1']}; random days and sentences have {found['random']['date_f1'].value:.3f} and "
        f"{found['random']['rouge_1'].value:.3f}."
    )


def _words(timeline: Mapping[date, Sequence[str]]) -> Words:
    return {day.toordinal(): stems(" ".join(sentences)) for day, sentences in timeline.items()}


def _volume(articles: Sequence[Article]) -> Series:
    first, last = articles[0].date.toordinal(), articles[-1].date.toordinal()
    width = (last - first) // MOST_BARS + 1
    counts = Counter((each.date.toordinal() - first) // width for each in articles)
    days = [str(date.fromordinal(first + bar * width + width // 2)) for bar in counts]
    return Series("Articles a day", days, [count / width for count in counts.values()], control=True)
