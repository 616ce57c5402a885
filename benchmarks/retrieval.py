"""The time to index a folder of linked notes, to open it again, to update it, and to answer a query.

The notes are made from dated articles: each is one article, with three links to others.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from nla.context.retriever import Retriever
from nla.data.articles import DatedConfig, read_articles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="dated articles")
    parser.add_argument("--notes", type=int, default=10_000)
    options = parser.parse_args()
    articles, generator = read_articles(DatedConfig(options.data))[0], np.random.default_rng(0)
    texts = [articles[row].text for row in generator.permutation(len(articles))[: options.notes]]
    with tempfile.TemporaryDirectory() as scratch:
        (notes := Path(scratch, "notes")).mkdir()
        for number, text in enumerate(texts):
            links = " ".join(f"[[n{other}]]" for other in generator.integers(len(texts), size=3))
            (notes / f"n{number}.md").write_text(f"{text}\n\n{links}", encoding="utf-8")
        for label in ("Index", "Open again", "Open after one edit"):
            if "edit" in label:
                (notes / "n0.md").write_text("An edited note.", encoding="utf-8")
            began = time.perf_counter()
            retriever = Retriever.open(notes, index=Path(scratch, "index"))
            print(f"{label}: {time.perf_counter() - began:.1f} s, {retriever.counts}", flush=True)
    seconds = []
    for text in texts[:200]:
        began = time.perf_counter()
        retriever.prompt(f"What happened when {' '.join(text.split()[:12])}?")
        seconds.append(time.perf_counter() - began)
    print(
        "From question to prompt: median {:.0f} ms, 95% within {:.0f} ms.".format(
            *np.quantile(seconds, [0.5, 0.95]) * 1000
        )
    )


if __name__ == "__main__":
    main()
