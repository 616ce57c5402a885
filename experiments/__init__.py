"""One file a study: a `Config` dataclass and `run(config) -> Report`."""

STUDIES = (
    "train",
    "evaluate",
    "capture",
    "finetune",
    "diff",
    "probe",
    "sequence",
    "memorization",
    "membership",
    "divergence",
    "priming",
    "priming_risk",
    "cutoff",
    "retrieve",
    "realtimeqa",
    "timeline",
    "update",
    "persona",
    "virtual_tokens",
)
SPREAD = ("train", "capture", "finetune")
"""Those that run on several ranks."""
