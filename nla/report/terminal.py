"""Decodings as a table in the terminal."""

import pandas as pd
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nla.errors import printable


def print_grid(grid: pd.DataFrame) -> None:
    table = Table(box=None, header_style="bold")
    for name in ("text", "position", "token", "layer", "FVE", "decoding"):
        table.add_column(name, justify="left" if name in ("token", "decoding") else "right", overflow="fold")
    for cell in grid.to_dict("records"):
        doubt = "?" if cell["unfamiliar"] or cell["read_as"] != cell["layer"] else " "
        if doubt == "?":
            table.caption = "? marks a vector or layer unlike those trained on."
        score = f"cos {cell['cosine']:.2f}" if cell["fve"] is None else f"{cell['fve']:.2f}{doubt}"
        values = (
            cell["document"],
            cell["position"],
            cell["token"].replace(" ", "·") or "◌",
            cell["layer"],
            score,
            cell["text"],
        )
        table.add_row(*(Text(printable(str(value))) for value in values))
    console = Console()
    # A pipe has no width to wrap at.
    (console if console.is_terminal else Console(width=100_000)).print(table)
