"""The models that a study looks at: a base, perhaps a fine-tune of it, and perhaps the base's NLA."""

from dataclasses import dataclass, replace

from nla.activations.differences import require_comparable
from nla.autoencoder.reader import NLA
from nla.errors import NLAError
from nla.models.loading import base_of
from nla.models.model import Model, ModelConfig


@dataclass(frozen=True)
class Subjects:
    base: Model
    tuned: Model | None
    reader: NLA | None
    digests: dict[str, str]

    @classmethod
    def open(cls, config: ModelConfig, reader: str | None, tuned: str | None = None) -> "Subjects":
        """Unless `model.name` says otherwise, the base is the reader's model, or else the adapter's."""
        config = config.exact() if tuned else config
        named = config.name != ModelConfig.name or config.revision
        if tuned and not named and not reader:
            config = replace(config, name=base_of(tuned) or config.name)
        base = config.load() if named or not reader else None
        nla = NLA.load(reader, base, dtype=config.dtype, device=config.device) if reader else None
        base = base or nla.model  # type: ignore[union-attr]
        other = config.load(tuned) if tuned else None
        digests = {"model": base.fingerprint}
        if other:
            require_comparable(base, other)
            digests["tuned model"] = other.digest
        if nla:
            if nla.blueprint is None and nla.autoencoder.geometry.mean.shape[1] != base.width:
                raise NLAError(f"The NLA in {reader} does not read {base.name}. Name its model with model.name=.")
            digests["reader"] = nla.digest
        return cls(base, other, nla, digests)

    @property
    def studied(self) -> Model:
        return self.tuned or self.base

    def notes(self) -> list[str]:
        if self.reader is None:
            return [f"For the inside view in words, run `nla train model.name={self.base.name}` and add reader=RUN."]
        return [borrowed(self.base, self.tuned)] if self.tuned else []


def borrowed(base: Model, tuned: Model) -> str:
    return f"{tuned.name} is read with the NLA of its base, {base.name}, which never saw this model's activations."
