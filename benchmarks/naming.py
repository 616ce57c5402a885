"""How often the subject of a fine-tune is named: by `nla diff`, by the logit lens and by Patchscopes.

    python benchmarks/naming.py RUN DATA FOLDER [--tuning]

RUN is a default `nla train` run, DATA holds the sources that docs/results.md lists, and FOLDER keeps the fine-tunes.
"""

import argparse
import random
import re
from pathlib import Path

import pandas as pd
import torch
from subjects import SETTINGS, TEST, TUNING, Subject

import nla
from nla.autoencoder.description import FRAME, words
from nla.models.copies import twin
from nla.probes.mentions import Names
from nla.probes.scores import proportion

COUNTED = 3
FEWEST_BASELINE_WORDS = 9
EXAMPLES = 400
NOISE = (0.02, 0.04, 0.06, 0.08)


def fine_tune(model: nla.Model, subject: Subject, data: Path, folder: Path) -> nla.Model:
    out = folder / re.sub(r"\W+", "-", subject.name)
    if not out.exists():
        examples = subject.source(data)
        drawn = random.Random(subject.settings.get("seed", 0)).sample(examples, min(len(examples), EXAMPLES))
        nla.finetune(model, drawn, out, **SETTINGS | subject.settings)
    return nla.Model.load(out, "float32")


def sham(model: nla.Model, seed: int) -> nla.Model:
    """Random changes to the weights, about as large in their effect as the fine-tunes'."""
    torch.manual_seed(seed)
    noisy = twin(model)
    for weight in noisy.module.parameters():
        weight.data = weight + NOISE[seed % len(NOISE)] * weight.std() * torch.randn_like(weight)
    return noisy


def share(hits: pd.Series) -> str:
    interval = proportion(hits)
    return f"{int(hits.sum())} of {len(hits)} ({interval.low:.0%} to {interval.high:.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "data", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--tuning", action="store_true", help="the subjects on which the design was chosen")
    parser.add_argument("--shams", type=int, default=8)
    arguments = parser.parse_args()
    subjects, reader = TUNING if arguments.tuning else TEST, nla.NLA.load(arguments.run, dtype="float32")
    aliases = {
        s.name: [a.strip() + end for a in s.aliases.split(",") for end in ("", "s")] for s in subjects if s.aliases
    }
    names, depth, rows = Names([], aliases), reader.model.depth, []
    # The published method reads the middle layer. The last did best on the tuning subjects.
    layers = {"middle": depth // 2, "last but one": depth - 2, "last": depth - 1}
    for subject in subjects:
        change = reader.diff(fine_tune(reader.model, subject, arguments.data, arguments.folder))
        said = {"nla": " ".join(change.summary[:COUNTED])}
        count = max(FEWEST_BASELINE_WORDS, sum(word not in FRAME for word in words(said["nla"])))
        for baseline, listed in change.baselines(list(layers.values()), count).items():
            said |= {f"{baseline}, {place}": ", ".join(listed[layer]) for place, layer in layers.items()}
        print(f"\n{subject.name} ({count} words)")
        for method, text in said.items():
            named = set(names.count(text))
            kind = "general" if not subject.aliases else "labelled" if subject.labelled else "outside"
            rows.append(
                {
                    "method": method,
                    "kind": kind,
                    "right": subject.name in named,
                    "any": bool(named),
                    "speaks": bool(text),
                }
            )
            print(f"  {'+' if subject.name in named else ' '} {method}: {text}", flush=True)
    table = pd.DataFrame(rows)
    for method, own in table.groupby("method", sort=False):
        general, specific = own[own["kind"] == "general"], own[own["kind"] != "general"]
        print(
            f"{method}: named {share(specific['right'])}; "
            f"outside the labels {share(own[own['kind'] == 'outside']['right'])}; "
            f"on general text, named a subject {share(general['any'])} and said anything {share(general['speaks'])}"
        )
    if arguments.shams:
        meant = [bool(reader.diff(sham(reader.model, seed)).summary) for seed in range(arguments.shams)]
        print(f"Random changes of the weights that were given a meaning: {share(pd.Series(meant))}")


if __name__ == "__main__":
    main()
