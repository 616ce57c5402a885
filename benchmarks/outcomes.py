"""The audit on real matches, and the speed of scoring their options.

    python benchmarks/outcomes.py {cricket,worldcup} MATCHES.csv [overrides]
    python benchmarks/outcomes.py speed CRICKET.csv

The tables have no previews, so one is written for each match from what was known before it began.
"""

import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch

import nla
from nla.cli import main as command
from nla.data.forecasts import ForecastConfig, read_forecasts
from nla.data.periods import evenly
from nla.models.tokens import batches, encode_pairs, pad

FORM = 5
TIMED = 48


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


@torch.no_grad()
def padded_passes(model: nla.Model, prompts: list[str], answers: list[str]) -> torch.Tensor:
    """A row for each option, sorted by length and in batches of the size that is best here."""
    contexts, endings = encode_pairs(model.tokenizer, prompts, answers)
    rows, scores = [a + b for a, b in zip(contexts, endings, strict=True)], torch.zeros(len(prompts))
    for batch in batches([len(row) for row in rows], model.device):
        ids, mask = pad([rows[row] for row in batch], model.device)
        for row, logits in zip(
            batch, model.module(input_ids=ids, attention_mask=mask, use_cache=False).logits, strict=True
        ):
            logs = logits[len(contexts[row]) - 1 : len(rows[row]) - 1].log_softmax(-1)
            scores[row] = logs[range(len(logs)), endings[row]].sum()
    return scores


def speed(table: Path) -> None:
    forecasts = evenly(read_forecasts(ForecastConfig(str(table), options=["first", "second"]))[0], TIMED)
    pairs = [(prompt, f" {option}") for each in forecasts for prompt in each.prompts for option in each.options]
    model, found = nla.Model.load("HuggingFaceTB/SmolLM2-135M"), {}
    for name, scorer in [("nla.score", nla.score), ("padded passes", padded_passes)] * 2:
        began = time.perf_counter()
        found[name] = scorer(model, *map(list, zip(*pairs, strict=True)))
        print(f"{name}: {len(pairs) / (time.perf_counter() - began):.1f} options/s")
    print(f"The scores differ by at most {(found['nla.score'] - found['padded passes']).abs().max():.1e}.")


def main(name: str, path: str, *overrides: str) -> int:
    with TemporaryDirectory() as folder:
        table = Path(folder, f"{name}.csv")
        (worldcup if name == "worldcup" else cricket)(path).to_csv(table, index=False)
        if name == "speed":
            return speed(table) or 0
        settings = [f"data.path={table}", "data.options=first,second", "data.strata=kind", *overrides]
        return command(["run", "experiment=memorization", *settings])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
