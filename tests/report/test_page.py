import csv
import json
import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import nla
from nla.autoencoder.grid import Grid
from nla.cli import main
from nla.report.layerwise import heat
from nla.report.report import Figure, Series, Table

HOSTILE = '</script><img src=x onerror="window.hacked=1"> 日本\n=1+1'


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if path is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not on PATH, and CHROMIUM does not name it.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(viewport={"width": 1400, "height": 1000}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith("http") and faults.append(request.url))
    yield page
    page.close()
    assert not faults


def test_clicking_hovering_keys_links_and_search(page, trained):
    report = nla.Report.load(trained)
    cells = report.tables["grid"].set_index(["document", "position", "layer"])["text"]
    page.goto((trained / "report.html").as_uri())
    expect(page.locator(".chart .main-svg .trace").first).to_be_attached()
    assert page.locator(".chart.js-plotly-plot").count() == len(report.figures) >= 5
    assert page.locator("#grid td.pinned").count() == 1

    def shown():
        return page.locator(".decoding").text_content()

    page.locator(".token").nth(5).click()
    assert shown() == cells[0, 5, 1]
    page.locator(".token").nth(9).hover()
    assert shown() == cells[0, 9, 1]
    page.locator("h1").hover()
    assert shown() == cells[0, 5, 1]
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowUp")
    page.keyboard.press("ArrowUp")
    assert shown() == cells[0, 6, 2]
    expect(page).to_have_url(re.compile("#0/6/2$"))
    page.reload()
    assert shown() == cells[0, 6, 2]

    word = report.tables["grid"]["expects"].explode().str.strip().loc[lambda words: words.str.isalpha()].mode()[0]
    page.fill("#search", f'"{word}"')
    found = cells.str.lower().str.contains(f'"{word}"'.lower(), regex=False)
    expect(page.locator("#matches")).to_have_text(f"{found.sum()} of {len(cells)} match")
    drawn = page.eval_on_selector_all(
        "#grid td", "all => all.map(td => [td.cell().position, td.cell().layer, td.matches('.dimmed')])"
    )
    assert drawn and all(dimmed != found[0, position, layer] for position, layer, dimmed in drawn)


def test_a_long_text_draws_only_the_columns_in_sight(page, reader, tmp_path):
    grid = Grid.make(reader, ["The King had three daughters. " * 25], reader.layers)
    nla.Report("Long", "", tables={"grid": grid.decode()}, documents=grid.documents()).save(tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    for position in (3, 150, 40):
        page.locator(".token").nth(position).click()
        expect(page.locator("#grid td.pinned")).to_be_in_viewport()
        assert page.locator("#grid td").count() < 3 * 60 < grid.cells / 3
    # The page's own listener was added first, so it has drawn by the time that ours is called.
    page.evaluate("""new Promise(done => {
        scroller.addEventListener("scroll", done, {once: true});
        scroller.scrollLeft = 100 * 58;
    })""")
    box = page.locator("#scroller").bounding_box()
    page.mouse.click(box["x"] + 38 + 29, box["y"] + 32)
    expect(page).to_have_url(re.compile("#0/100/2$"))


def test_text_stays_text_in_the_page_the_notebook_and_the_export(page, reader, tmp_path):
    grid = Grid.make(reader, [HOSTILE], [1])
    table = grid.decode(samples=2)
    table["text"], table["topic"], table["unfamiliar"] = HOSTILE, "=HYPERLINK(1)", True
    figure = Figure(
        HOSTILE, HOSTILE, "lines", '<a href="https://example.org">x</a>', "y", [Series(HOSTILE, [1], [1])] * 2
    )
    summaries = [Table(HOSTILE, "", [HOSTILE], [[HOSTILE]])]
    report = nla.Report(
        HOSTILE, HOSTILE, figures=[figure], summaries=summaries, tables={"grid": table}, documents=grid.documents()
    )
    report.save(tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("img, .chart a").count() == 0 and page.evaluate("window.hacked") is None
    assert page.locator(".decoding").text_content() == HOSTILE
    assert "·日本↵" in page.locator("#tokens").text_content().replace("◌", "")
    expect(page.locator("#detail .warning")).to_contain_text("unlike")
    with page.expect_download() as download:
        page.click("#export-csv")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(table) and (rows[0]["topic"], rows[0]["text"]) == ("'=HYPERLINK(1)", HOSTILE)

    page.set_content(report._repr_html_())
    expect(page.frame_locator("iframe").locator(".decoding")).to_have_text(HOSTILE)


def test_recurring_and_invented_words_are_marked(page, reader, tmp_path):
    grid = Grid.make(reader, ["India won"], [1], positions=[-1])
    marks = {"recurring": [["Cricket", "Reading"]], "invented": [["lost"]]}
    table = grid.decode().assign(text='Cricket. Reading "India lost". Expects "lost".', **marks)
    nla.Report("", "", tables={"grid": table}, documents=grid.documents()).save(tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator(".decoding .recurring").all_text_contents() == ["Cricket"]
    assert page.locator(".decoding .invented").all_text_contents() == ["lost"]


def test_base_tuned_and_difference_stand_side_by_side(page, trained, tuned_run, tmp_path):
    (tmp_path / "texts.jsonl").write_text(json.dumps({"text": f"Some words {HOSTILE}"}))
    assert main(["diff", str(trained), str(tuned_run), f"data.path={tmp_path}/texts.jsonl", f"out={tmp_path}/run"]) == 0
    report = nla.Report.load(tmp_path / "run")
    report.tables["grid"]["change"] = HOSTILE
    report.tables["grid"]["change_cosine"] = 0.5
    report.figures.append(heat("Heat", "", "AUC", {(0, "<b>"): 0.5, (1, "<b>"): 0.9}, [0.5, 1]))
    page.set_content(report.html())
    page.locator("#grid tr").nth(1).locator("td").nth(-3).click()
    cell = report.tables["grid"].query("layer == 2").iloc[-3]
    assert page.locator("#sides .decoding").all_text_contents() == [cell["text"], cell["tuned_text"], HOSTILE]
    assert page.locator(".heatmaplayer image").count() == 1 and not page.evaluate("window.hacked")
