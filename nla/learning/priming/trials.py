"""Measure, train, measure: one sample after another under one arm of a study, each kept as soon as it ends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

from nla.activations.differences import shift
from nla.activations.snapshots import offsets_in, snapshot
from nla.data import lists
from nla.data.samples import Sample
from nla.data.texts import DataConfig, Texts
from nla.errors import NLAError
from nla.learning.priming.anchors import Anchor
from nla.learning.priming.gauge import MEASURES, Gauge
from nla.learning.priming.pupil import Lesson, Pupil
from nla.learning.supervision import Supervised
from nla.models.model import Model
from nla.models.tokens import encode, encode_pairs, render
from nla.probes.mentions import Names
from nla.runs.folder import Run, digest_of

Arrays = Mapping[str, np.ndarray]

ORDINARY_TOKENS = 32
MOST_ORDINARY = 2000
HELD_OUT = 16


@dataclass(frozen=True)
class Arm:
    name: str
    lesson: Lesson
    rewrite: str = ""
    """The version of the sample that is learned. What is measured is always the original."""
    anchor: tuple[str, float] | None = None
    watched: tuple[int, ...] = ()
    """Earlier steps at which to measure too."""
    edits: tuple[tuple[str, float], ...] = ()
    """Each is applied to the final weights in turn, and measured as an arm of its own."""
    forgetting: bool = False
    traced: bool = False
    """Keep the mean change in activations at the prefixes' ends."""


def ids_of(model: Model, sample: Sample, rewrite: str = "") -> list[int]:
    """The row that is trained on. A keyword that opens the text is taught after the start token."""
    if rewrite:
        return encode(model.tokenizer, [sample.rewrites[rewrite]])[0]
    [context], [rest] = encode_pairs(model.tokenizer, [sample.context], [sample.text[len(sample.context) :]])
    return context + rest


def ordinary_text(
    model: Model, path: str | None, samples: Sequence[Sample]
) -> tuple[list[list[int]], list[Supervised]]:
    """Rows to train on, and others that are held out to measure forgetting. None has a keyword in it."""
    keywords = Names({sample.keyword for sample in samples})
    source = Texts(DataConfig(path, max_rows=MOST_ORDINARY)) if path else lists.ordinary()
    texts = [text for text in dict.fromkeys(render(model.tokenizer, each) for each in source) if text]
    rows = [ids[:ORDINARY_TOKENS] for ids in encode(model.tokenizer, [t for t in texts if not keywords.count(t)])]
    if len(rows := [ids for ids in rows if len(ids) > 1]) < 2 * HELD_OUT:
        raise NLAError(
            f"Only {len(rows)} ordinary texts have no keyword in them. Give ordinary= {2 * HELD_OUT} or more."
        )
    return rows[HELD_OUT:], [Supervised.of(n, ids) for n, ids in enumerate(rows[:HELD_OUT])]


def prefix_ends(model: Model, prefixes: Sequence[str]) -> np.ndarray:
    """The residuals at each prefix's last token: [layer, prefix, width]."""
    rows = encode(model.tokenizer, prefixes)
    return snapshot(model, rows, range(model.depth), offsets_in(rows, ["-1"])).vectors[:, 0].numpy()


def trace(after: np.ndarray, before: np.ndarray) -> np.ndarray:
    """The mean difference of the residuals, and that of their unit vectors: [2, layer, width]."""
    return np.stack([after - before, shift(torch.from_numpy(after), torch.from_numpy(before)).numpy()]).mean(2)


class Trials:
    def __init__(self, run: Run, gauge: Gauge, ordinary: Sequence[list[int]], seed: int) -> None:
        self.run, self.gauge, self.ordinary, self.seed = run, gauge, ordinary, seed
        self.traces: dict[tuple[str, str], np.ndarray] = {}
        """By arm and sample."""
        self._logged: dict[str, int] = {}
        self._ends: dict[str, np.ndarray] = {}

    def each(self, arm: Arm, groups: Sequence[Sequence[Sample]]) -> pd.DataFrame:
        """A lesson for each group of samples, and a row for each sample and reading."""
        tables = []
        self.run.rewind(arm.name, logged := self._logged.get(arm.name, 0))
        self._logged[arm.name] = logged + len(groups)
        for number, group in enumerate(
            tqdm(groups, desc=arm.name.replace("_", " "), unit="lesson", delay=3), logged + 1
        ):
            tables.append(self._trial(arm, group, group))
            last = tables[-1].query("arm == @arm.name").iloc[-1]
            self.run.log(arm.name, number, {name: float(last[name]) for name in MEASURES})
        return pd.concat(tables, ignore_index=True)

    def control(self, arm: Arm, samples: Sequence[Sample]) -> pd.DataFrame:
        """One lesson on the ordinary text alone, after which every sample is measured."""
        return self._trial(replace(arm, name=f"{arm.name}_control", rewrite="", anchor=None, edits=()), [], samples)

    def in_context(self, samples: Sequence[Sample]) -> pd.DataFrame:
        """No training: the sample stands before each text that is scored."""

        def read(sample: Sample) -> np.ndarray:
            return self.gauge.read(self.gauge.base, [sample], lambda _: f"{sample.text}\n\n")

        def work() -> np.ndarray:
            return np.concatenate([read(each) for each in samples])

        table = pd.DataFrame(self.run.array(f"context-{digest_of(samples)}", work), columns=list(MEASURES))
        return table.assign(id=[each.id for each in samples], arm="context", step=0)

    @cached_property
    def _pupil(self) -> Pupil:
        return Pupil(self.gauge.base, self.ordinary, self.run, self.seed)

    def _trial(self, arm: Arm, shown: Sequence[Sample], measured: Sequence[Sample]) -> pd.DataFrame:
        found = self.run.arrays(f"trial-{digest_of(arm, measured)}", partial(self._learn, arm, shown, measured))
        self.traces |= {(arm.name, each.id): own for each, own in zip(measured, found.get("traces", ()), strict=False)}
        final = arm.lesson.steps
        labels = [(arm.name, step) for step in (*arm.watched, final)] + [(edit, final) for edit, _ in arm.edits]
        tables = [
            pd.DataFrame(values, columns=[*MEASURES, "forgetting"]).assign(
                id=[each.id for each in measured], arm=name, step=step
            )
            for (name, step), values in zip(labels, found["readings"], strict=True)
        ]
        return pd.concat(tables, ignore_index=True)

    def _learn(self, arm: Arm, shown: Sequence[Sample], measured: Sequence[Sample]) -> Arrays:
        pupil, gauge, readings = self._pupil, self.gauge, []

        def read(forgetting: bool = False) -> None:
            lost = gauge.forgetting(pupil.model) if forgetting else np.nan
            readings.append(np.column_stack([gauge.read(pupil.model, measured), np.full(len(measured), lost)]))

        anchor = None
        if arm.anchor:
            kind, weight = arm.anchor
            anchor = Anchor(kind, gauge.base, gauge.themes[shown[0].theme].anchors, shown[0].keyword, weight)
        rows = [ids_of(gauge.base, each, arm.rewrite) for each in shown]
        pupil.learn(rows, arm.lesson, anchor, lambda step: read() if step in arm.watched else None)
        read(arm.forgetting)
        traces = {theme: self._trace(theme) for theme in {each.theme for each in measured} if arm.traced}
        for edit in arm.edits:
            with pupil.edited(*edit):
                read()
        more = {"traces": np.stack([traces[each.theme] for each in measured])} if traces else {}
        return {"readings": np.stack(readings), **more}

    def _trace(self, theme: str) -> np.ndarray:
        prefixes = self.gauge.themes[theme].prefixes
        if theme not in self._ends:
            self._ends[theme] = prefix_ends(self.gauge.base, prefixes)
        return trace(prefix_ends(self._pupil.model, prefixes), self._ends[theme])
