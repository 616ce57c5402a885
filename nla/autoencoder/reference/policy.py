"""The reference verbalizer as GRPOTrainer's policy."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from trl import GRPOTrainer

from nla.models.hooks import logits_at
from nla.models.model import Model

# Larger steps, and any on a GPU, have TRL's head, which never holds all the logits.
MOST_LOGITS = 2**26
# So many rows of logits stay in the cache.
ROWS_AT_ONCE = 16


class CopyTrainer(GRPOTrainer):
    def __init__(self, writer: Model, adapted: nn.Module, args: Any, **arguments: Any) -> None:
        args.disable_dropout, args.pad_to_multiple_of, self._writer = True, None, writer
        super().__init__(model=adapted, args=args, **arguments)

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Tensor, attention_mask: Tensor, logits_to_keep: int, *rest: Any, **more: Any
    ) -> tuple[Any, ...]:
        """Without Triton, TRL's head reads prompts and padding too, and takes three times as long for each token."""
        tokens, written = input_ids[:, -logits_to_keep:], attention_mask[:, -logits_to_keep:].bool()
        large = tokens.numel() * self._writer.config.vocab_size > MOST_LOGITS
        if large or not tokens.is_cpu or more.get("compute_aux_loss"):
            stock = super()._get_per_token_logps_and_entropies
            return stock(model, input_ids, attention_mask, logits_to_keep, *rest, **more)
        # Every prompt has the same length, so the rows are padded on the right alone.
        where = nn.functional.pad(written, (input_ids.shape[1] - 1 - logits_to_keep, 0))
        with self.accelerator.autocast():
            logits = logits_at(self._writer, input_ids[:, :-1], where, model)
        parts = zip(logits.split(ROWS_AT_ONCE), tokens[written].split(ROWS_AT_ONCE), strict=True)
        found = torch.cat([self._rate(*part, more.get("compute_entropy", False)) for part in parts])
        logs, entropies = found.new_zeros(*written.shape, 2).index_put((written,), found).unbind(-1)
        return logs, entropies.detach(), None

    def _rate(self, logits: Tensor, tokens: Tensor, entropy: bool) -> Float[Tensor, "row 2"]:
        logs = (logits if self.temperature == 1 else logits / self.temperature).log_softmax(-1)
        own, plain = logs.gather(1, tokens[:, None])[:, 0], logs.detach()
        return torch.stack([own, -torch.linalg.vecdot(plain.exp(), plain) if entropy else torch.zeros_like(own)], 1)
