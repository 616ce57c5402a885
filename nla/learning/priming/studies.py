"""The arms of each priming study. Every arm that trains has a control on the ordinary text alone."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from nla.data.samples import REWRITES, Sample
from nla.errors import require_at_least, require_choice
from nla.learning.priming.anchors import ANCHORS
from nla.learning.priming.pupil import EDITS, Lesson
from nla.learning.priming.trials import Arm, Trials
from nla.learning.topk import SHARE, require_share

VARIANTS = ("coupling", "spacing", "showings", "pairs", "context", "forgetting")
MITIGATIONS = (*EDITS, *REWRITES, *ANCHORS, "lower_rate", "clipping")
# These are compared with the same samples' plain lessons.
PAIRED = ("coupling", "pairs", "context", "forgetting")


@dataclass
class MitigationConfig:
    methods: list[str] = field(default_factory=lambda: list(MITIGATIONS))
    """Fewer steps are always measured: they are what each of these is compared with."""
    below: float = 1e-3
    """Samples are surprising, and so studied, if their keyword's probability is below this."""
    share: float = SHARE
    """Of each tensor, for ignore-topk, keep-topk and the random mask."""
    lower_rate: float = 0.4
    """As a share of the lesson's."""
    clip: float = 1.0
    kl_anchor: float = 3.0
    keyword_anchor: float = 0.03
    """The anchors' weights in the loss."""

    def __post_init__(self) -> None:
        for method in self.methods:
            require_choice("mitigation.methods", method, MITIGATIONS)
        require_share("mitigation.share", self.share)
        require_at_least(0, **{f"mitigation.{name}": getattr(self, name) for name in (*ANCHORS, "lower_rate", "clip")})
        require_at_least(1e-300, **{"mitigation.below": self.below})


def watched(lesson: Lesson) -> tuple[int, ...]:
    """Steps before the last, close together at first, where most is learned."""
    return tuple(sorted({round(lesson.steps * share / 12) for share in (1, 2, 3, 4, 6, 8)} - {0, lesson.steps}))


def plain(
    trials: Trials, lesson: Lesson, samples: Sequence[Sample], close: int, studies: Collection[str]
) -> pd.DataFrame:
    """One lesson for each sample. The first `close` are traced, and measured as the variants in `studies` need."""
    arm = Arm("plain", lesson)
    studied = replace(
        arm, traced=True, watched=watched(lesson) if "coupling" in studies else (), forgetting="forgetting" in studies
    )
    parts = [(studied, samples[:close]), (arm, samples[close:])]
    tables = [trials.each(each, [[sample] for sample in own]) for each, own in parts if own]
    return pd.concat([*tables, trials.control(replace(studied, watched=()), samples)])


def spacing(
    trials: Trials, lesson: Lesson, samples: Sequence[Sample], showings: int, gaps: Sequence[int]
) -> pd.DataFrame:
    """The same number of showings at each spacing, measured straight after the last."""
    arms = [Arm(f"every_{gap}", replace(lesson, spacing=gap, steps=(showings - 1) * gap + 1)) for gap in gaps]
    return pd.concat([_with_control(trials, arm, samples) for arm in arms])


def showings(trials: Trials, lesson: Lesson, samples: Sequence[Sample], most: int) -> pd.DataFrame:
    arm = Arm("showings", replace(lesson, spacing=1, steps=most), watched=tuple(range(1, most)))
    return _with_control(trials, arm, samples)


def pairs(trials: Trials, lesson: Lesson, samples: Sequence[Sample]) -> pd.DataFrame:
    """Two samples in each batch, of different themes where the samples allow it."""
    ordered = sorted(samples[: len(samples) // 2 * 2], key=lambda sample: (sample.theme, sample.keyword))
    half = len(ordered) // 2
    return trials.each(Arm("pairs", lesson), list(zip(ordered[:half], ordered[half:], strict=True)))


def mitigations(trials: Trials, lesson: Lesson, samples: Sequence[Sample], config: MitigationConfig) -> pd.DataFrame:
    """The edits and the earlier steps all come from one lesson. A sample with no rewrite is left out of that arm."""
    edits = tuple((edit, config.share) for edit in EDITS if edit in config.methods)
    arms = [
        Arm("lower_rate", replace(lesson, learning_rate=lesson.learning_rate * config.lower_rate)),
        Arm("clipping", replace(lesson, clip=config.clip)),
        *(Arm(style, lesson, rewrite=style) for style in REWRITES),
        *(Arm(kind, lesson, anchor=(kind, getattr(config, kind))) for kind in ANCHORS),
    ]
    tables = [_with_control(trials, Arm("unmitigated", lesson, watched=watched(lesson), edits=edits), samples)]
    for arm in arms:
        groups = [[sample] for sample in samples if not arm.rewrite or arm.rewrite in sample.rewrites]
        if arm.name in config.methods and groups:
            tables.append(trials.each(arm, groups))
    return pd.concat(tables)


def _with_control(trials: Trials, arm: Arm, samples: Sequence[Sample]) -> pd.DataFrame:
    control = arm if arm.name == "showings" else replace(arm, watched=())
    return pd.concat([trials.each(arm, [[sample] for sample in samples]), trials.control(control, samples)])
