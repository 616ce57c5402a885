"""The settings of training."""

from dataclasses import dataclass, field

from nla.errors import NLAError, require_at_least, require_choice
from nla.models.writer import WriterConfig

RECIPES = ("compact", "reference")


@dataclass
class RLConfig:
    enabled: bool = True
    """Without RL, its share of the time goes to the warm start."""
    vectors: int = 32
    """Vectors in a step."""
    group: int = 8
    """Rollouts for each vector."""
    learning_rate: float = 1e-4
    beta: float = 0.01
    """The weight of the KL penalty towards the warm start."""
    temperature: float = 0.7

    def __post_init__(self) -> None:
        require_at_least(1, **{"train.rl.vectors": self.vectors})
        require_at_least(2, **{"train.rl.group": self.group})
        require_at_least(0, **{"train.rl.learning_rate": self.learning_rate, "train.rl.beta": self.beta})
        require_at_least(0.01, **{"train.rl.temperature": self.temperature})


@dataclass
class TrainConfig:
    recipe: str = "compact"
    minutes: float = 20.0
    """The whole run, evaluation included."""
    steps: int | None = None
    """GRPO steps. They replace the clock, make a run exactly reproducible, and set the next two in proportion."""
    warm_steps: int | None = None
    tokens: int | None = None
    """Tokens of text to train on, at most."""
    window: int = 48
    """Tokens in a passage."""
    batch_size: int = 256
    learning_rate: float = 4e-3
    quoted: int = 5
    expected: int = 3
    """How many tokens a decoding quotes, and how many it expects."""
    hidden: int = 512
    """The compact verbalizer's width."""
    rank: int = 16
    """The reference recipe's LoRA rank."""
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The sentence embedder that names each passage's topic."""
    teacher: WriterConfig = field(default_factory=WriterConfig)
    """For the reference recipe: a model or an endpoint that writes the warm start's labels."""
    rl: RLConfig = field(default_factory=RLConfig)

    def __post_init__(self) -> None:
        require_choice("train.recipe", self.recipe, RECIPES)
        counts = ("steps", "warm_steps", "tokens", "batch_size", "quoted", "expected", "hidden", "rank")
        require_at_least(1, **{f"train.{name}": getattr(self, name) for name in counts})
        require_at_least(8, **{"train.window": self.window})
        require_at_least(0.01, **{"train.minutes": self.minutes})
        require_at_least(0, **{"train.learning_rate": self.learning_rate})
        if self.teacher.model and self.recipe != "reference":
            raise NLAError("Only the reference recipe takes a teacher's labels. Add train=reference.")
