"""The compact verbalizer as GRPOTrainer's policy.

A rollout is drawn from each slot's shortlist, so its log-probability needs only those few logits. The prompt is the
vector's row in the bank followed by the shortlists, which thereby pass through TRL's shuffle with their rollout.
"""

import copy
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel
from trl import GRPOTrainer

from nla.autoencoder.compact.verbalizer import Verbalizer
from nla.autoencoder.examples import Batch


class Policy(PreTrainedModel):
    def __init__(self, verbalizer: Verbalizer, bank: list[Batch]) -> None:
        super().__init__(PreTrainedConfig())
        self.verbalizer, self.bank = verbalizer, bank
        self.generation_config = GenerationConfig()

    def forward(self, input_ids: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
        """The log-probability and the entropy of each slot."""
        slots, batch = len(self.verbalizer.slots), self.bank[0]
        rows, shortlists, ids = input_ids[:, 0], input_ids[:, 1:-slots].unflatten(1, (slots, -1)), input_ids[:, -slots:]
        queries = self.verbalizer.queries(batch.vectors[rows], batch.layers[rows], ids)
        logits = [
            self.verbalizer.table(slot)[shortlists[:, slot]] @ query[..., None] for slot, query in enumerate(queries)
        ]
        logs = (torch.stack(logits, 1)[..., 0].float() / temperature).log_softmax(-1)
        return (logs * (shortlists == ids[..., None])).sum(-1), -(logs.exp() * logs).sum(-1)


class ShortlistTrainer(GRPOTrainer):
    def __init__(self, verbalizer: Verbalizer, bank: list[Batch], args: Any, **arguments: Any) -> None:
        # With a KL weight, TRL would look for the reference on the Hub.
        beta, args.beta = args.beta, 0.0
        args.disable_dropout, args.pad_to_multiple_of = True, None
        fitted = [verbalizer.geometry, verbalizer.lexicon, verbalizer.shortcuts, verbalizer._tables]
        reference = copy.deepcopy(verbalizer, {id(part): part for part in fitted})
        super().__init__(model=Policy(verbalizer, bank), args=args, **arguments)
        self.beta, self.ref_model = beta, Policy(reference.eval(), bank)

    def _get_per_token_logps_and_entropies(self, model: Any, input_ids: Tensor, *_: Any, **__: Any) -> tuple[Any, ...]:
        return *model(input_ids, self.temperature), None
