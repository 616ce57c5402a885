"""How long the viewer takes to open and to answer, in Chromium, up to the frame that shows it."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import pandas as pd
from playwright.sync_api import sync_playwright

from nla.report.report import Report

from .inputs import Inputs

LAYERS, TOKENS = 30, (500, 5000)
ACTIONS = {
    "arrow key": "document.body.dispatchEvent(new KeyboardEvent('keydown', {key: 'ArrowLeft', bubbles: true}))",
    "search": "search.value = 'th'.slice(turn % 2); search.dispatchEvent(new Event('input'))",
    "other labels": "label.selectedIndex = turn % 2; label.dispatchEvent(new Event('change'))",
    "scroll": "scroller.scrollLeft = 3000 * turn",
}
TIMED = """async (turn) => {{
  const began = performance.now();
  {};
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - began;
}}"""


def page_of(inputs: Inputs, tokens: int) -> str:
    """With stretches of text for decodings, of their usual length and with four samples each."""
    words, quotes = inputs.texts(tokens, 1), inputs.texts(LAYERS * tokens, 4)
    texts = [f'A story. Reading "{quote}". Expects "man", "little" or "woman".' for quote in quotes]
    grid = pd.DataFrame(
        {"document": 0, "position": row // LAYERS, "token": words[row // LAYERS], "layer": row % LAYERS, "text": text}
        | {"fve": row % 7 / 7, "cosine": 0.5, "unfamiliar": False, "read_as": row % LAYERS, "topic": "A story"}
        | {"quote": quote, "expects": quote.split()[:3], "invented": [], "recurring": [], "samples": [text] * 4}
        for row, (quote, text) in enumerate(zip(quotes, texts, strict=True))
    )
    return Report("A page", "", tables={"grid": grid}, documents=[words]).html()


def viewer(inputs: Inputs) -> Iterator[str]:
    yield f"| Layers × tokens | File | Opens in | {' | '.join(ACTIONS)} |\n|{'---|' * (3 + len(ACTIONS))}"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))
        for tokens in TOKENS:
            (path := Path("page.html").absolute()).write_text(page_of(inputs, tokens), encoding="utf-8")
            page, began = browser.new_page(viewport={"width": 1400, "height": 1000}), time.perf_counter()
            page.goto(path.as_uri())
            page.evaluate(TIMED.format(""))
            opened = time.perf_counter() - began
            times = [median(page.evaluate(TIMED.format(act), turn) for turn in range(5)) for act in ACTIONS.values()]
            cells = [f"{path.stat().st_size / 1e6:.0f} MB", f"{opened:.1f} s", *(f"{each:.0f} ms" for each in times)]
            yield f"| {LAYERS} × {tokens:,} | {' | '.join(cells)} |"
            page.close()
