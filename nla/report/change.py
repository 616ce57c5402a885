"""What a fine-tune changed, as a finding, figures and tables."""

from collections.abc import Sequence

import pandas as pd

from nla.autoencoder.change import ROUNDING_MARGIN, Change
from nla.autoencoder.compact.dictionary import Meaning
from nla.autoencoder.task_vector import FEWEST_FOR_A_HEAD, TaskSplit
from nla.report.phrases import ending, span
from nla.report.report import Figure, Report, Series, Table

BASELINE_WORDS = 6
SHOWN_REMAINDERS = 12
HEADS = {
    "remainder": "The remainder",
    "tuned": "Tuned activations",
    "base": "Base activations",
    "shuffled": "The remainder, shuffled head",
}


def summarise(change: Change, notes: list[str]) -> Report:
    layers = change.by_layer(BASELINE_WORDS)
    cosines = [change.cosine(meaning) for meaning in change.meanings]
    results = {
        "changed": change.changed,
        "summary": change.summary,
        "cosines": [cosine.value for cosine in cosines],
        "chance": [meaning.chance for meaning in change.meanings],
        "opposite": [meaning.text for meaning in change.opposite],
        "changed_layers": change.moved,
        "pooled_layers": change.pooled,
        "largest_size": float(layers["size"].max()),
    }
    report = Report(
        f"What {change.tuned.name} changed",
        _finding(change, layers),
        results,
        notes=notes,
        figures=[_sizes(layers)],
        tables={"layers": layers},
    )
    rows = [
        [direction, meaning.text, f"{change.cosine(meaning, sign):.2f}", f"{meaning.chance:.2f}"]
        for direction, sign, meanings in (("Towards", 1, change.meanings), ("Away from", -1, change.opposite))
        for meaning in meanings
    ]
    if rows:
        caption = (
            f"Layers {span(change.pooled)}, pooled. Every topic and word here is beyond a random direction's reach."
        )
        report.summaries.append(Table("The mean difference", caption, ["", "Decoding", "Cosine", "Chance"], rows))
    if change.moved:
        report.summaries.append(_by_layer(layers, change.read))
    return report


def add_split(report: Report, split: TaskSplit, predicted: str) -> None:
    examples = report.tables["examples"] = pd.concat([report.tables["examples"], split.table], axis=1)
    last = max(split.shared)
    heads = {name: by_layer[last] for name, by_layer in split.heads.items()}
    task = [meaning.text for meaning in split.task]
    report.add({"task_vector": {"summary": task, "layer": last, "shared": split.shared[last], "head": heads}})
    caption = "At each text's last token: how much of its difference the other texts' mean accounts for."
    share = Series.of("Task vector", split.shared)
    report.figures.append(Figure("The task vector's share", caption, "lines", "layer", "share of squares", [share]))
    if split.heads:
        lines = [Series.of(label, split.heads[name], name in ("base", "shuffled")) for name, label in HEADS.items()]
        caption = (
            f"A linear head is fitted from the tuned model's activations to the probability of {predicted}, and reads "
            f"held-out texts. At layer {last}, the remainder alone correlates {heads['remainder']:.2f} with it."
        )
        report.figures.append(
            Figure("The remainder and the prediction", caption, "lines", "layer", "correlation", lines)
        )
    else:
        report.notes.append(
            f"A linear head needs {FEWEST_FOR_A_HEAD} distinct texts or more, with probabilities that differ."
        )
    shown = pd.concat([examples[examples["remainder"] != ""], examples[examples["remainder"] == ""]])
    rows = [["All: the task vector", "", _said(split.task[:3])]] + [
        [ending(text), f"{chance:.2f}", remainder or _said([])]
        for text, chance, remainder in shown[["text", "probability", "remainder"]].head(SHOWN_REMAINDERS).to_numpy()
    ]
    caption = (
        f"At the last token. {sum(map(bool, split.remainders)):,} of {len(examples):,} remainders have a meaning, and "
        "come first here. All are in examples.parquet."
    )
    columns = ["Text", f"Probability of {predicted}", "Decoding"]
    report.summaries.append(Table("The task vector, and each text's remainder", caption, columns, rows))


def _finding(change: Change, layers: pd.DataFrame) -> str:
    peak = layers.loc[layers["size"].idxmax()]
    if not change.moved:
        if change.changed:
            return (
                "The activations are the same, to within rounding, but the outputs differ: the change is in the head."
            )
        if peak["size"] == 0:
            return "No change: the two models' activations and outputs are identical on this text."
        return (
            f"No change: activations differ by at most {peak['size']:.2%}, which cannot be told from rounding the "
            f"weights to bfloat16 ({peak['rounding']:.2%})."
        )
    size = (
        f"Activations changed by up to {peak['size']:.0%}, at layer {peak['layer']}; rounding gives "
        f"{peak['rounding']:.1%}."
    )
    if not change.pooled:
        return f"{size} The NLA was trained on none of the changed layers, {span(change.moved)}, so it cannot say how."
    if not change.meanings:
        return f"{size} The mean difference cannot be told from a random direction, and is given no meaning."
    first = change.meanings[0]
    return (
        f"The fine-tune moves the model towards: {first.text} Its cosine with the mean difference is "
        f"{change.cosine(first):.2f}, where a random direction stays under {first.chance:.2f}. {size}"
    )


def _sizes(layers: pd.DataFrame) -> Figure:
    x = layers["layer"].tolist()
    lines = [
        Series("Tuned minus base", x, *(layers[f"size{end}"].tolist() for end in ("", "_low", "_high"))),
        Series("Rounding", x, layers["rounding"].tolist(), control=True),
    ]
    caption = (
        f"The mean over tokens, without position 0. A layer has changed if it is {ROUNDING_MARGIN:g} times rounding."
    )
    return Figure("The size of the difference", caption, "lines", "layer", "norm, over the base's", lines)


def _by_layer(layers: pd.DataFrame, read: Sequence[int]) -> Table:
    rows = [
        [
            str(row["layer"]),
            f"{row['size']:.1%}",
            row["decoding"] or (_said([]) if row["layer"] in read else "not a layer of this NLA"),
            ", ".join(row["logit_lens"]),
            ", ".join(row["patchscopes"]),
        ]
        for row in layers[layers["moved"]].iloc[::-1].to_dict("records")
    ]
    caption = "The baselines have no null: they list words for any vector. At the last layer they are one and the same."
    return Table("The mean difference, by layer", caption, ["Layer", "Size", "NLA", "Logit lens", "Patchscopes"], rows)


def _said(meanings: Sequence[Meaning]) -> str:
    return " ".join(meaning.text for meaning in meanings) or "–"
