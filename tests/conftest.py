"""Tiny random models, and NLAs trained on them, shared by the whole suite."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, PreTrainedTokenizerFast

import nla
from nla.cli import main
from nla.data import lists

SIZES = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
LLAMA_LIKE = {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 256}
FAMILIES = {
    "llama": LLAMA_LIKE,
    "qwen2": LLAMA_LIKE,
    "gemma2": {**LLAMA_LIKE, "sliding_window": 8, "final_logit_softcapping": 2.0},
    "olmo2": LLAMA_LIKE,
    "gpt2": {"n_positions": 256},
    "gpt_neox": {"intermediate_size": 64, "max_position_embeddings": 256},
    "gptj": {"rotary_dim": 4, "n_positions": 256},
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 32, "max_position_embeddings": 256},
    "bloom": {},
    "falcon": {"max_position_embeddings": 256},
}


def make_tokenizer(bos):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=700, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(lists.openings() + ['<explanation>Expects "a". Reading "b</explanation>'] * 50, trainer)
    if bos:
        core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny random model of a family."""
    root = tmp_path_factory.mktemp("models")

    def folder(family="llama", seed=0):
        path = root / f"{family}-{seed}"
        if not path.exists():
            tokenizer = make_tokenizer(bos=family in ("gemma2", "opt"))
            ids = {"vocab_size": len(tokenizer) + 4, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
            torch.manual_seed(seed)
            if family == "bert":
                module = AutoModel.from_config(
                    AutoConfig.for_model("bert", **SIZES, vocab_size=704, intermediate_size=32)
                )
            else:
                config = AutoConfig.for_model(family, **SIZES, **FAMILIES[family], **ids, initializer_range=0.08)
                module = AutoModelForCausalLM.from_config(config)
            module.save_pretrained(path)
            tokenizer.save_pretrained(path)
        return str(path)

    return folder


@pytest.fixture
def model(tiny):
    return nla.Model.load(tiny(), dtype="float32", device="cpu")


@pytest.fixture(params=FAMILIES)
def family_model(request, tiny):
    return nla.Model.load(tiny(request.param), dtype="float32", device="cpu")


@pytest.fixture(scope="session")
def train_arguments(tiny):
    def arguments(out, *more, family="llama"):
        sizes = "train.steps=3 train.warm_steps=30 train.tokens=4000 train.window=32 train.hidden=64 held_out=64"
        rl = "train.batch_size=32 train.rl.vectors=4 train.rl.group=4 model.dtype=float32 model.device=cpu"
        given = [f"model.name={tiny(family)}", f"train.embedder={tiny('bert')}", *sizes.split(), *rl.split(), *more]
        return ["train", f"out={out}", *{item.partition("=")[0]: item for item in given}.values()]

    return arguments


@pytest.fixture(scope="session")
def trained(tmp_path_factory, train_arguments):
    """A finished run. Tests copy it before they change it."""
    out = tmp_path_factory.mktemp("runs") / "trained"
    assert main(train_arguments(out, "train.warm_steps=120", "train.tokens=12000", "held_out=200")) == 0
    return out


@pytest.fixture(scope="session")
def reader(trained):
    return nla.NLA.load(trained, dtype="float32", device="cpu")


@pytest.fixture(scope="session")
def tuned_run(tmp_path_factory, tiny):
    """A LoRA fine-tune of the model that `trained` reads."""
    out = tmp_path_factory.mktemp("runs") / "tuned"
    assert main(["run", "experiment=finetune", f"model.name={tiny()}", "tune.learning_rate=0.003", f"out={out}"]) == 0
    return out


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory, train_arguments):
    out = tmp_path_factory.mktemp("runs") / "reference"
    more = ["train=reference", "train.warm_steps=200", "train.batch_size=8", "train.learning_rate=0.01"]
    assert main(train_arguments(out, *more)) == 0
    return out


@pytest.fixture
def refused(capsys):
    """Run a command that must fail, and return its one line. Only one that fails `midway` prints anything else."""

    def run(arguments, midway=False):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 1
        *before, last = capsys.readouterr().err.splitlines()
        assert last.startswith("nla: ") and (midway or not before)
        return last

    return run


@pytest.fixture
def endpoint():
    """An OpenAI-compatible server on loopback. It answers with the statuses in `faults` first."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append({"path": self.path, "key": self.headers["Authorization"], **request})
            answer = {"choices": [{"message": {"content": server.answer(request["messages"][0]["content"])}}]}
            self.send_response(server.faults.pop(0) if server.faults else 200)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.faults, server.answer = [], [], str.upper
    server.url = f"http://127.0.0.1:{server.server_port}/v1"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
