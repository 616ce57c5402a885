"""The GPU's code paths, on a simulated one."""

import pytest
import torch

import nla
from nla.cli import main
from nla.models.hooks import recording
from nla.models.sampling import sample
from nla.models.tokens import encode

TEXTS = ["The King had three daughters, and", "He", "He", "Once upon a time"]


def test_the_simulation_refuses_what_cuda_refuses(simulated_gpu, status):
    def work():
        simulated_gpu()
        there, here = torch.ones(2, device="cuda"), torch.ones(2)
        for fault in (lambda: there + here, there.numpy, lambda: here[there.long()], lambda: torch.cat([here, there])):
            with pytest.raises((RuntimeError, TypeError)):
                fault()
        assert (there[here.long()] * here.sum() + here.to(there)).cpu().numpy().tolist() == [3, 3]

    assert status(work) == 0


def test_every_study_keeps_its_tensors_on_the_right_device(case, command, simulated_gpu, status):
    def work():
        simulated_gpu()
        return main([*(item for item in command(case, "run") if not item.startswith("model.d"))])

    assert status(work) == 0


def test_reading_and_steering_do_too(trained, tuned_run, simulated_gpu, status):
    def work():
        simulated_gpu()
        model = nla.NLA.load(trained).model
        assert (model.device.type, model.module.dtype) == ("cuda", torch.bfloat16)
        assert model.module.config._attn_implementation == "sdpa"
        decode = main(["decode", str(trained), "The King", "--search=2", "--best-of=2", f"--model={tuned_run}"])
        return decode + main(["steer", str(trained), "The King had", 'Food. Reading "of the". Expects "and".'])

    assert status(work) == 0


@pytest.mark.parametrize(
    ("family", "replayed"), [("llama", True), ("qwen2", True), ("gpt2", True), ("gpt_neox", True), ("gemma2", False)]
)
def test_a_replayed_step_writes_what_the_model_does(tiny, family, replayed, simulated_gpu, status):
    def write(model, stop=()):
        states = []
        with recording(model, [("residual", 1)]) as seen:
            rows = sample(
                model, prompts, 14, 0, stop, lambda _, x: (states.append(seen["residual", 1][0, -1].clone()), x)[1]
            )
        return rows, torch.stack(states).cpu()

    def work():
        rows, states = write(plain)
        stopped = write(plain, [rows[0][4]])[0]
        gpu = simulated_gpu()
        model = nla.Model.load(tiny(family), "float32")
        assert (own := write(model))[0] == rows and torch.allclose(own[1], states, atol=1e-5)
        assert gpu.replays == 12 * replayed
        assert write(model, [rows[0][4]])[0] == stopped
        calls, before = [], gpu.replays
        model.blocks[0].register_forward_hook(lambda *_: calls.append(1))
        assert write(model)[0] == rows and len(calls) == 14 and gpu.replays == before

    plain = nla.Model.load(tiny(family), "float32", "cpu")
    prompts = encode(plain.tokenizer, TEXTS)
    assert status(work) == 0
