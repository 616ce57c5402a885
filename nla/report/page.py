"""One HTML file, with its scripts, styles and data inlined."""

import json
from functools import cache
from importlib.resources import files
from typing import Any

import pandas as pd
from jinja2 import Environment
from markupsafe import Markup

from nla.runs.files import flatten


@cache
def _asset(name: str) -> str:
    return (files("nla.report") / "assets" / name).read_text(encoding="utf-8")


def render(content: dict[str, Any], grid: pd.DataFrame | None) -> str:
    """Jinja escapes all text, and the scripts only ever set `textContent`."""
    scripts = []
    if content["figures"]:
        from plotly.offline import get_plotlyjs

        scripts += [get_plotlyjs(), _asset("charts.js")]
    if grid is not None:
        scripts += [_asset("marks.js"), _asset("viewer.js")]
    cells = None if grid is None else json.loads(grid.to_json(orient="split", index=False, double_precision=4))
    return (
        Environment(autoescape=True)
        .from_string(_asset("page.html"))
        .render(
            report=content,
            settings=flatten(content["settings"]),
            data={"figures": content["figures"], "documents": content["documents"], "cells": cells},
            style=Markup(_asset("page.css")),
            scripts=map(Markup, scripts),
        )
    )
