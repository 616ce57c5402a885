"""Beam search over descriptions, scored by the reconstructor.

Every word still comes from the verbalizer's shortlist for its slot, so the result stays a likely description.
"""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from nla.autoencoder.compact.reconstructor import Reconstructor
from nla.autoencoder.compact.verbalizer import Ids, Verbalizer
from nla.autoencoder.geometry import Layers, Vectors
from nla.autoencoder.lexicon import Slots

BEAMS = 2


@torch.no_grad()
def search(verbalizer: Verbalizer, reconstructor: Reconstructor, vectors: Vectors, layers: Layers, width: int) -> Ids:
    """Grow the quote backwards a token at a time, then choose the expectation and the topic again.

    `width` words are tried in each slot of each beam.
    """
    slots, lexicon = verbalizer.slots, verbalizer.lexicon

    def best(candidates: Tensor, keep: int) -> Tensor:
        """Of [vector, candidate, slot], the `keep` candidates that reconstruct each vector best."""
        texts = [str(description) for description in lexicon.describe(candidates.flatten(0, 1))]
        predictions = reconstructor(texts, layers.repeat_interleave(candidates.shape[1])).unflatten(
            0, candidates.shape[:2]
        )
        order = cosine_similarity(predictions, vectors[:, None], dim=-1).topk(min(keep, candidates.shape[1])).indices
        return candidates.take_along_dim(order[..., None], dim=1)

    def vary(beams: Tensor, slot: int, size: int) -> Tensor:
        ids, count = beams.flatten(0, 1), beams.shape[1]
        query = verbalizer.queries(vectors.repeat_interleave(count, 0), layers.repeat_interleave(count), ids)[slot]
        choices = verbalizer.shortlist(slot, query, ids, size)[1]
        varied = ids[:, None].repeat(1, choices.shape[1], 1)
        varied[..., slot] = choices
        # A word that a later slot holds changes places with this slot's, and so is never expected twice.
        if slot >= slots.expectation.start:
            later = varied[..., slot + 1 :]
            later.copy_(torch.where(later == choices[..., None], ids[:, None, slot, None], later))
        return varied.reshape(len(vectors), -1, len(slots))

    greedy = verbalizer.write(vectors, layers, samples=1, temperature=0)[0][:, None]
    beams = greedy.clone()
    beams[..., Slots.CURRENT + 1 : slots.quote.stop] = lexicon.blank
    beams = best(vary(beams, Slots.CURRENT, max(2, width // 2)), 1)
    for slot in range(Slots.CURRENT + 1, slots.quote.stop):
        beams = best(vary(beams, slot, width), BEAMS)
    beams = best(torch.cat([beams, greedy], dim=1), 1)
    for slot in [*range(slots.expectation.start, len(slots)), Slots.TOPIC]:
        beams = best(torch.cat([beams, vary(beams, slot, width)], dim=1), 1)
    return beams[:, 0]
