"""Words as the searches and ROUGE count them: in lower case, stemmed, and without function words."""

import re
from collections.abc import Sequence

import bm25s
import numpy as np
import Stemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS

# Chinese and Japanese have no spaces, so each character is a word.
WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
STOP_WORDS = frozenset(STOPWORDS_EN_PLUS)
STEMMER = Stemmer.Stemmer("english")


def stems(text: str) -> list[str]:
    return STEMMER.stemWords([word for word in WORD.findall(text.casefold()) if word not in STOP_WORDS])


class Keywords:
    """BM25 over some texts."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._index, self._count = bm25s.BM25(), len(texts)
        # It cannot index texts that are all empty.
        self._index.index([stems(text) or [" "] for text in texts], show_progress=False)

    def __call__(self, query: str) -> np.ndarray:
        return self._index.get_scores(words) if (words := stems(query)) else np.zeros(self._count)
