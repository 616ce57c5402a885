"""The audit on real matches.

    python benchmarks/outcomes.py {cricket,worldcup} MATCHES.csv [overrides]

The tables have no previews, so one is written for each match from what was known before it began.
"""

import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from nla.cli import main as command

FORM = 5


def cricket(path: str) -> pd.DataFrame:
    """Form is from earlier days alone. The order of the teams often shows who batted first, so it is drawn anew."""
    matches = pd.read_csv(path, low_memory=False).dropna(subset="winner").sort_values("date", kind="stable")
    generator, results, rows = np.random.default_rng(0), defaultdict(list), []
    for match in matches.itertuples():
        teams, kind = generator.permutation([match.team1, match.team2]).tolist(), f"{match.gender} {match.team_type}"
        forms = [[won for end, won in results[kind, team] if end < match.date][-FORM:] for team in teams]
        sides = " v ".join(f"{team} ({sum(form)} of {len(form)})" for team, form in zip(teams, forms, strict=True))
        sex = "Women's" if match.gender == "female" else "Men's"
        rows.append((match.date, f"{sex} {match.match_type}, {match.date[:4]}: {sides}.", *teams, match.winner, kind))
        for team in teams:
            results[kind, team].append((match.end_date, team == match.winner))
    return pd.DataFrame(rows, columns=["date", "text", "first", "second", "outcome", "kind"])


def worldcup(path: str) -> pd.DataFrame:
    generator, rows = np.random.default_rng(0), []
    for match in pd.read_csv(path).query("draw == 0").itertuples():
        teams = generator.permutation([match.home_team_name, match.away_team_name]).tolist()
        text = f"Who won {' v '.join(teams)} in the {match.stage_name} of the {match.tournament_name}?"
        winner = match.home_team_name if match.home_team_win else match.away_team_name
        rows.append((match.match_date, text, *teams, winner, "women" if "Women" in match.tournament_name else "men"))
    return pd.DataFrame(rows, columns=["date", "text", "first", "second", "outcome", "kind"])


def main(name: str, path: str, *overrides: str) -> int:
    with TemporaryDirectory() as folder:
        table = Path(folder, f"{name}.csv")
        (worldcup if name == "worldcup" else cricket)(path).to_csv(table, index=False)
        settings = [f"data.path={table}", "data.options=first,second", "data.strata=kind", *overrides]
        return command(["run", "experiment=memorization", *settings])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
