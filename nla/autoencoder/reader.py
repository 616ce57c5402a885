"""A trained NLA, as users hold it."""

import sys
from collections import Counter
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import cosine_similarity, normalize
from tqdm.auto import tqdm

from nla.activations.differences import WINDOW, endings, shared_texts
from nla.activations.interchange import vectors_from
from nla.autoencoder.change import Change
from nla.autoencoder.checkpoint import Blueprint, find_checkpoint, restore
from nla.autoencoder.description import FRAME, words
from nla.autoencoder.geometry import Layers, Vectors
from nla.autoencoder.halves import Autoencoder
from nla.autoencoder.reference.recipe import Reference
from nla.autoencoder.reference.released import META, export_released, load_released
from nla.data import lists
from nla.errors import NLAError, require_at_least, require_rows
from nla.models.model import Model, as_model, fingerprint
from nla.models.structure import parse_layer
from nla.models.tokens import Text
from nla.runs.chance import seeded

Layer = int | str | Sequence[int] | None

TEXTS_AT_ONCE = 512
MOST_CANDIDATES = 4096
FEWEST_TO_CALIBRATE = 100


@dataclass(frozen=True)
class Decoding:
    text: str
    fve: float | None
    """How much of this vector the text brings back. None for a released checkpoint, until it is calibrated."""
    cosine: float
    layer: int
    unfamiliar: bool
    """Whether the vector is unlike those that the NLA was trained on."""
    samples: tuple[str, ...] = ()

    @property
    def recurring(self) -> list[str]:
        """The words of the text that more than half of the samples have too."""
        counts = Counter(word for text in self.samples for word in set(words(text)))
        own = [word for word in dict.fromkeys(words(self.text)) if word not in FRAME]
        return [word for word in own if 2 * counts[word] > len(self.samples)]


def main_layer(layers: Sequence[int], depth: int) -> int:
    """The layer nearest to two thirds of the depth, where the headline figures are taken."""
    return min(layers, key=lambda layer: abs(layer - (round(2 * depth / 3) - 1)))


class NLA:
    """Turns a model's activations into English, and English back into activations."""

    def __init__(self, autoencoder: Autoencoder, model: Model | str | None, blueprint: Blueprint | None = None) -> None:
        self.autoencoder, self.blueprint, self._model = autoencoder, blueprint, model
        self._geometry = autoencoder.geometry

    @classmethod
    def load(
        cls,
        run: str | Path,
        model: Model | Any = None,
        *,
        reconstructor: str | Path | None = None,
        warm_start: bool = False,
        dtype: str = "auto",
        device: str = "auto",
    ) -> "NLA":
        """Open a run of `nla train`, or checkpoints in the released format.

        `model` is the target or its new name, for when it is already loaded or has moved. For the released format,
        give the verbalizer's folder or Hub id and the `reconstructor`'s, or one folder that holds av/ and ar/.
        """
        folder = Path(run).expanduser()
        if model is not None:
            model = Model.load(model, dtype, device) if isinstance(model, str | Path) else as_model(model)
        if reconstructor is not None or (folder / "av" / META).exists():
            halves = (
                (folder / "av", folder / "ar") if reconstructor is None else (folder, Path(reconstructor).expanduser())
            )
            autoencoder, base = load_released(str(halves[0]), str(halves[1]), dtype, device)
            return cls(autoencoder, model or base)
        if (folder / META).exists():
            raise NLAError(
                f"{run} is one half of a released NLA. Give the verbalizer, and the other as reconstructor=."
            )
        checkpoint = find_checkpoint(folder)
        blueprint = Blueprint.load(checkpoint)
        if model is None:
            # A shared run could name a pickle that came with it.
            travelled = Path(blueprint.model).resolve().is_relative_to(checkpoint.resolve().parent)
            careful = travelled or (Path(blueprint.model).is_dir() and not Path(blueprint.model).is_absolute())
            model = Model.load(blueprint.model, dtype, device, blueprint.revision, safetensors_only=careful)
        if model.fingerprint != blueprint.fingerprint:
            raise NLAError(f"The NLA in {run} was trained on other weights than {model.name} has now. Train it again.")
        with seeded(0):
            trained = blueprint.build(model)
        restore(trained, checkpoint, warm_start)
        return cls(trained, model, blueprint)

    def __repr__(self) -> str:
        return f"NLA({getattr(self._model, 'name', self._model)}, layers={self.layers})"

    @property
    def layers(self) -> list[int]:
        """Those it was trained on."""
        return list(self._geometry.layers)

    @property
    def digest(self) -> str:
        """Changes when the NLA is trained again."""
        return fingerprint(self.autoencoder)

    @property
    def model(self) -> Model:
        """The model whose activations it reads."""
        if self._model is None:
            raise NLAError("This checkpoint does not name its model. Give it to NLA.load as model=.")
        if isinstance(self._model, str):
            self._model = Model.load(self._model, safetensors_only=True)
        return self._model

    @torch.no_grad()
    def decode(
        self, vectors: Any, layer: Layer = None, best_of: int = 1, search: int = 0, samples: int = 0, seed: int = 0
    ) -> list[Decoding]:
        """One decoding for each vector of a tensor, an array, an Activations store or a TransformerLens cache.

        Decoding is greedy. With `best_of`, the greedy text competes with samples, and with `search`, with a beam
        search that tries so many words in each place; the reconstructor judges. `samples` draws so many more texts,
        to show which words recur. `layer` is one for all vectors, or a list with one for each.
        """
        require_at_least(1, best_of=best_of)
        require_at_least(0, search=search, samples=samples)
        if max(best_of, search, samples) > MOST_CANDIDATES:
            raise NLAError(f"best_of, search and samples are each at most {MOST_CANDIDATES}.")
        vectors = self._checked(vectors, layer)
        layers = self._layers(layer, len(vectors))
        found: dict[int, Decoding] = {}
        size = max(1, TEXTS_AT_ONCE // max(best_of, search, samples))
        with (
            seeded(seed),
            tqdm(desc="decode", total=len(vectors), unit="vector", delay=3, leave=False) as bar,
        ):
            # In order of layer, so that a batch stops as early as it can.
            for rows in layers.argsort(stable=True).split(size) if len(vectors) else ():
                part = vectors[rows.cpu()].to(layers.device)
                found.update(
                    zip(rows.tolist(), self._decode(part, layers[rows], best_of, search, samples), strict=True)
                )
                bar.update(len(rows))
        return [found[row] for row in range(len(vectors))]

    @torch.no_grad()
    def describe(self, vectors: Any, layer: Layer = None) -> list[str]:
        """The greedy texts alone. It spares the reconstructor's pass, and so gives no scores."""
        return self._write(vectors, layer, 1, 0.0)

    @torch.no_grad()
    def sample(self, vectors: Any, layer: Layer = None, samples: int = 8, seed: int = 0) -> list[list[str]]:
        """So many texts for each vector, drawn at temperature 1 and not scored."""
        require_at_least(1, samples=samples)
        with seeded(seed):
            texts = self._write(vectors, layer, samples, 1.0)
        return [texts[first : first + samples] for first in range(0, len(texts), samples)]

    @torch.no_grad()
    def expectations(self, vectors: Any, layer: Layer = None) -> torch.Tensor | None:
        """The NLA's own readout: its logits for the next token. None in the reference recipe, which writes freely."""
        vectors = self._checked(vectors, layer)
        layers = self._layers(layer, len(vectors))
        return self.autoencoder.expectations(vectors.to(layers.device), layers)

    def diff(self, tuned: Model | Any, texts: Sequence[Text] | str | None = None, topics: Sequence[str] = ()) -> Change:
        """What `tuned`, a model or its name, changed: see `.changed`, `.summary` and `.by_layer()`."""
        if isinstance(tuned, str | Path):
            tuned = Model.load(tuned, "float32", str(self.model.device))
        require_rows(texts)
        given = lists.unrelated() if texts is None else [texts] if isinstance(texts, str) else list(texts)
        shared = shared_texts(self.model, as_model(tuned), given)
        return Change(self, as_model(tuned), endings(self.model, shared, WINDOW, sys.maxsize), topics)

    @torch.no_grad()
    def reconstruct(self, texts: Sequence[str] | str, layer: Layer = None) -> Vectors:
        """The activation that each text stands for, from the text alone, at the layer's usual norm."""
        texts = [texts] if isinstance(texts, str) else list(texts)
        if not all(isinstance(text, str) for text in texts):
            raise NLAError("reconstruct takes strings. Of a Decoding, give its .text.")
        layers = self._layers(layer, len(texts))
        directions = self._geometry.mean.new_empty(len(texts), self._geometry.mean.shape[1])
        for rows in layers.argsort(stable=True).split(TEXTS_AT_ONCE) if texts else ():
            directions[rows] = self.autoencoder.reconstruct([texts[row] for row in rows.tolist()], layers[rows])
        norms = self._geometry.norms[self._geometry.places(layers), None]
        return (normalize(directions, dim=-1) * norms.where(norms > 0, 1)).cpu()

    def steer(
        self, text: str, edited: str, layer: int | None = None, strength: float = 1.0, new_tokens: int = 24
    ) -> str:
        """Continue `text` greedily, with its last token's activation moved from its decoding towards `edited`."""
        from nla.autoencoder.steering import steer

        return steer(self, text, edited, layer, strength, new_tokens).steered

    def calibrate(self, vectors: Any) -> None:
        """Give a released checkpoint, which records none, its FVE denominator and its sense of what is familiar."""
        if self.blueprint is not None:
            raise NLAError("This NLA was calibrated on its training set. Only a released checkpoint needs calibrate.")
        vectors = self._checked(vectors, None)
        if len(vectors) < FEWEST_TO_CALIBRATE:
            raise NLAError(f"{len(vectors)} vectors are too few to calibrate on; give {FEWEST_TO_CALIBRATE} or more.")
        self._geometry.fit(self.layers[0], vectors.to(self._geometry.mean.device))

    def export(self, folder: str | Path) -> None:
        """Write a reference-recipe NLA in the released format, as `folder`/av and `folder`/ar."""
        if not isinstance(self.autoencoder, Reference):
            raise NLAError("Only the reference recipe fits the released format. Train with train=reference.")
        export_released(self.autoencoder, str(getattr(self._model, "name", self._model)), Path(folder).expanduser())

    def _write(self, vectors: Any, layer: Layer, samples: int, temperature: float) -> list[str]:
        vectors = self._checked(vectors, layer)
        layers, size, texts = self._layers(layer, len(vectors)), max(1, TEXTS_AT_ONCE // samples), []
        for part, its in zip(vectors.split(size), layers.split(size), strict=True) if len(vectors) else ():
            texts += self.autoencoder.write(part.to(its.device), its, samples, temperature)
        return texts

    def _decode(self, vectors: Vectors, layers: Layers, best_of: int, search: int, samples: int) -> list[Decoding]:
        halves, geometry, count = self.autoencoder, self._geometry, len(vectors)
        candidates = [halves.write(vectors, layers)]
        if search:
            candidates.append(halves.search(vectors, layers, search))
        if best_of > 1:
            drawn = halves.write(vectors, layers, best_of - 1, temperature=1.0)
            candidates += [drawn[turn :: best_of - 1] for turn in range(best_of - 1)]
        texts = [text for turn in candidates for text in turn]
        predictions = halves.reconstruct(texts, layers.repeat(len(candidates))).unflatten(0, (-1, count))
        cosines, winners = cosine_similarity(predictions, vectors[None], dim=-1).max(0)
        calibrated = bool(geometry.spread.all())
        scores = geometry.explained(predictions[winners, range(count)], vectors, layers).tolist()
        unfamiliar = geometry.unfamiliar(vectors, layers).tolist()
        extra = halves.write(vectors, layers, samples, temperature=1.0) if samples else []
        return [
            Decoding(
                text=candidates[winner][row],
                fve=scores[row] if calibrated else None,
                cosine=float(cosines[row]),
                layer=int(layers[row]),
                unfamiliar=calibrated and unfamiliar[row],
                samples=tuple(extra[row * samples : (row + 1) * samples]),
            )
            for row, winner in enumerate(winners.tolist())
        ]

    def _checked(self, source: Any, layer: Layer) -> Vectors:
        vectors = vectors_from(
            source, lambda: int(self._layers(layer, 1)), getattr(self.blueprint, "fingerprint", None)
        )
        if vectors.shape[-1] != (width := self._geometry.mean.shape[1]):
            raise NLAError(
                f"These vectors have width {vectors.shape[-1]}, and this NLA reads {width}. Use its own model."
            )
        norms = vectors.norm(dim=-1)
        if not (sound := norms.isfinite() & (norms > 0)).all():
            raise NLAError(
                f"Vector {int(sound.int().argmin())} is NaN, infinite or zero, so it has no direction to read."
            )
        return vectors

    def _layers(self, layer: Layer, count: int) -> Layers:
        if layer is None and len(self.layers) > 1:
            raise NLAError(f"This NLA reads {len(self.layers)} layers. Say which the vectors are from, with layer=.")
        is_one = (
            layer is None or isinstance(layer, str) or not isinstance(layer, Sized) or getattr(layer, "ndim", 1) == 0
        )
        chosen: list[Any] = [self.layers[0] if layer is None else layer] if is_one else list(layer)  # type: ignore[arg-type]
        numbers = []
        for number, site in map(parse_layer, chosen):
            numbers.append(self.model.layer(number) if number < 0 else number)
            if site not in (None, "residual"):
                raise NLAError(f"An NLA reads the residual stream, not the {site} output.")
            if numbers[-1] not in self._geometry.layers:
                raise NLAError(f"This NLA was not trained on layer {number}. Choose from {self.layers}.")
        if not is_one and len(numbers) != count:
            raise NLAError(f"There are {len(numbers)} layers for {count} rows. Give one layer, or one for each row.")
        return torch.tensor(numbers * count if is_one else numbers, dtype=torch.long, device=self._geometry.mean.device)
