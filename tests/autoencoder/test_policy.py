import pytest
import torch
from datasets import Dataset
from trl import GRPOConfig

from nla.autoencoder.reference import policy
from nla.learning.trainer import unreported
from nla.models.copies import adapted, twin
from nla.models.tokens import pad


@pytest.mark.parametrize("family_model", ["llama", "gpt2", "gemma2"], indirect=True)
def test_log_probabilities_entropies_and_gradients_are_trls(family_model, tmp_path, monkeypatch):
    module = adapted(writer := twin(family_model), 4)
    with unreported():
        trainer = policy.CopyTrainer(
            writer,
            module,
            GRPOConfig(tmp_path, use_cpu=True, bf16=False, temperature=0.7, report_to=[]),
            reward_funcs=lambda **_: [],
            train_dataset=Dataset.from_dict({"prompt": [""] * 8}),
            processing_class=writer.tokenizer,
        )
    ids, mask = pad([list(range(5, 8 + size)) for size in (12, 1, 7)], writer.device)

    def found():
        logs, entropies, _ = trainer._get_per_token_logps_and_entropies(module, ids, mask, 12, compute_entropy=True)
        logs, weights = logs * mask[:, 3:], [weight for weight in module.parameters() if weight.requires_grad]
        return logs, entropies * mask[:, 3:], torch.autograd.grad(logs.sum(), weights)

    ours = found()
    monkeypatch.setattr(policy, "MOST_LOGITS", 0)
    monkeypatch.setattr(policy, "logits_at", None)
    torch.testing.assert_close(ours, found(), atol=1e-4, rtol=1e-3)
