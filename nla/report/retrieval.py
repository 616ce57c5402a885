"""Retrieved prompts in a report: what is in each and why, and how the searches compare."""

from collections.abc import Sequence

import pandas as pd

from nla.context.prompt import Prompt
from nla.context.recall import CHOICES
from nla.context.retriever import Retriever
from nla.data.queries import Query
from nla.probes.bootstrap import bootstrap
from nla.report.phrases import beginning
from nla.report.report import Figure, Report, Series, Table

MOST_LISTED = 200


def summarise(
    retriever: Retriever, queries: Sequence[Query], prompts: Sequence[Prompt], answers: Sequence[str], notes: list[str]
) -> Report:
    """The first question is shown in full. There are no `answers` unless they were asked for."""
    budget, links, first = retriever.budget, retriever.library.links, prompts[0]
    asked = [
        {"id": query.id, "question": query.text, "prompt": prompt.text, "sources": prompt.sources}
        | {"tokens": budget.count(prompt.text)}
        | ({"answer": answers[number].strip()} if answers else {})
        for number, (query, prompt) in enumerate(zip(queries, prompts, strict=True))
    ]
    counts = retriever.counts | {"links": links.count, "dangling": links.dangling}
    report = Report(
        f"Passages for “{beginning(queries[0].text)}”",
        f"The {'first ' * (len(asked) > 1)}prompt, in prompt.txt, takes {asked[0]['tokens']:,} of {budget.tokens:,} "
        f"tokens. Its sources: {', '.join(first.sources) or 'none, as no note matches'}."
        + (f" The answer: {asked[0]['answer']}" if answers else ""),
        {**asked[0], "budget": budget.tokens, "questions": asked, "index": counts},
        notes=[
            *notes,
            f"Of its {counts['notes']:,} notes, {counts['read']:,} were new or changed, and {counts['embedded']:,} "
            f"passages were embedded. {links.dangling:,} of {links.count:,} links lead to no note.",
        ],
        texts={"The prompt": first.text},
    )
    passages = [{"id": q.id, **each} for q, prompt in zip(queries, prompts, strict=True) for each in prompt.passages]
    report.tables = {"examples": pd.DataFrame(asked), "passages": pd.DataFrame(passages)}
    cells = [
        [
            own["source"],
            "in" if own["included"] else "out",
            own["reason"],
            f"{own['score']:.2f}",
            beginning(own["text"]),
        ]
        for own in sorted(first.passages, key=lambda each: (not each["included"], -each["score"]))[:MOST_LISTED]
    ]
    caption = "Scores run from 0, the least similar passage, to 1. Every question's rows are in passages.parquet."
    report.summaries.append(
        Table("Why each passage is in or out", caption, ["Note", "", "Why", "Score", "Text"], cells)
    )
    if len(asked) > 1:
        cells = [
            [query.text, ", ".join(prompt.sources), str(own["tokens"]), *([str(own["answer"])] if answers else [])]
            for query, prompt, own in zip(queries[:MOST_LISTED], prompts, asked, strict=False)
        ]
        columns = ["Question", "Sources", "Tokens", *["Answer"] * bool(answers)]
        report.summaries.append(Table("Questions", "All are in examples.parquet.", columns, cells))
    return report


def add_recall(report: Report, rows: pd.DataFrame, k: int, n: int) -> None:
    """`rows` is from `recalls`, whose first retriever is the one in use."""
    found = {
        str(name): {choice: bootstrap(own[choice]) for choice in CHOICES}
        | {"gain_from_links": bootstrap(own["linked"] - own["plain"])}
        for name, own in rows.groupby("retriever", sort=False)
    }
    report.add({"recall": found})
    report.tables["recall"] = rows
    labels = dict(zip(CHOICES, (f"{k} hits + {n} linked", f"Top {k + n}", f"Top {k}"), strict=True))
    bars = [Series.of(name, {labels[c]: own[c] for c in CHOICES}, name == "random") for name, own in found.items()]
    caption = "The share of the notes that answer a question that are in its prompt, at one budget."
    report.figures.append(Figure("Links against more hits", caption, "bars", "", "recall", bars))
    own = next(iter(found.values()))
    report.notes.insert(0, report.finding)
    report.finding = (
        f"Over {rows['id'].nunique()} questions, {k} hits and {n} linked notes put {own['linked']:.0%} of the "
        f"answering notes into the prompt, the top {k + n} {own['plain']:.0%}, and {k + n} at random "
        f"{found['random']['plain']:.0%}. Links gain {own['gain_from_links']:+.0%}."
    )
