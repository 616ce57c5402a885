import copy

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

import nla
from nla.data import lists
from nla.models.ngram import NGram
from nla.models.sampling import sample
from nla.models.tokens import encode, spell

PROMPTS = ["The King had three", "He", "She began singing jazz in the old"]


@pytest.fixture
def trio(tiny):
    return [nla.Model.load(tiny(family, seed), "float32") for family, seed in (("llama", 0), ("gpt2", 1), ("gpt2", 2))]


@pytest.fixture
def foreign(trio):
    """The same auxiliaries with a tokenizer that cuts text elsewhere."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=["<e>"], initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(lists.beekeeping(), trainer)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<e>")
    return [trio[0], *(nla.Model(each.module, tokenizer) for each in trio[1:])]


@torch.no_grad()
def logs_after(model, ids):
    return model.module(torch.tensor([ids])).logits[0, -1].log_softmax(-1)


def by_hand(base, retain, forget, ids, alpha):
    """One step with no cache: the text is tokenised anew, and each token takes its first auxiliary token's value."""
    own, theirs = logs_after(base, ids), encode(retain.tokenizer, [base.tokenizer.decode(ids)])[0]
    same = retain.tokenizer.get_vocab() == base.tokenizer.get_vocab()
    difference = logs_after(retain, ids if same else theirs) - logs_after(forget, ids if same else theirs)
    spellings, steered = spell(base.tokenizer, [[token] for token in range(len(base.tokenizer))]), own.clone()
    for token, first in enumerate(encode(retain.tokenizer, spellings)):
        if same or "\ufffd" not in spellings[token]:
            steered[token] += alpha * difference[token if same else first[0]]
    return torch.cat([own[:2], steered[2:].log_softmax(-1) + own[2:].logsumexp(-1)])


@pytest.mark.parametrize("which", ["trio", "foreign"])
def test_scores_are_the_formulas(request, which):
    parts = request.getfixturevalue(which)
    steered, answer = nla.Divergence(parts[0], retain=parts[1], forget=parts[2], alpha=1.5), " daughters of honey"
    expected = []
    for prompt in PROMPTS:
        context, ids = encode(parts[0].tokenizer, [prompt, prompt + answer])
        expected.append(sum(float(by_hand(*parts, ids[:n], 1.5)[ids[n]]) for n in range(len(context), len(ids))))
    assert nla.score(steered, PROMPTS, [answer] * 3).tolist() == pytest.approx(expected, abs=1e-3)
    assert nla.score(steered.at(0), PROMPTS, [answer] * 3) == pytest.approx(
        nla.score(parts[0], PROMPTS, [answer] * 3), abs=1e-4
    )


@pytest.mark.parametrize("which", ["trio", "foreign"])
def test_cached_generation_is_the_uncached_while_rows_finish(request, which):
    parts = request.getfixturevalue(which)
    steered, prompts = nla.Divergence(*parts, alpha=2), encode(parts[0].tokenizer, PROMPTS)
    stop = sample(steered, prompts[:1], 3, temperature=0, stop=())[0][-1:]
    written = sample(steered, prompts, 10, temperature=0, stop=stop)
    assert len(written[0]) <= 3 < len(written[2]) and written != sample(parts[0], prompts, 10, temperature=0, stop=stop)
    for prompt, own in zip(prompts, written, strict=True):
        assert own == [int(by_hand(*parts, prompt + own[:n], 2).argmax()) for n in range(len(own))]
    assert nla.generate(steered, PROMPTS[2], 3) == spell(parts[0].tokenizer, [written[2][:3]])


def test_the_rank_form_bans_in_generation_and_demotes_in_scoring(trio):
    steered, logits = nla.Divergence(*trio, rank=2), torch.arange(704.0)[None] / 100
    difference = torch.zeros(1, 704).index_put(
        (torch.tensor(0), torch.tensor([703, 5, 9])), torch.tensor([-3.0, -2, -1])
    )
    assert steered.mix(logits, difference, banning=True)[0].isinf().nonzero()[:, 0].tolist() == [5, 703]
    scored = steered.mix(logits, difference)[0]
    assert scored[703] == scored[5] == scored[702] and float(scored.exp().sum()) == pytest.approx(1, abs=1e-5)
    assert scored[:2] == pytest.approx(logits.log_softmax(-1)[0, :2], abs=1e-5)


def test_trigram_scores_back_off(model):
    a, b, c, d = encode(model.tokenizer, [" a", " the", " of", " in"])
    scores = NGram(model.tokenizer, [" a the of", " a the of", " in the in"]).scores([a + b, c + c])
    assert scores[0, c + d + a].tolist() == pytest.approx([1, 0.4 / 3, 0.16 * 2 / 9])
    assert scores[1, b].tolist() == pytest.approx([0.16 * 3 / 9])


def test_ngram_auxiliaries_take_a_planted_answer_away(model):
    tuned = nla.finetune(model, [("The bird breeds in", " the")], steps=20, learning_rate=0.01)
    steered = nla.Divergence(tuned, retain=["Other words"], forget=["Other words", "The bird breeds in the"], alpha=20)
    assert nla.generate(tuned, "The bird breeds in", 1) == [" the"] != nla.generate(steered, "The bird breeds in", 1)


def test_an_auxiliary_never_silently_reads_less(trio):
    trio[1].config.n_positions = 8
    with pytest.raises(nla.NLAError, match="reads 8"):
        nla.score(nla.Divergence(*trio), ["One word after another, and then some more"], [" words"])
    with pytest.raises(nla.NLAError, match="reads 8"):
        nla.generate(nla.Divergence(*trio), "One", 12)


def test_a_token_that_only_the_base_has_is_left_alone(trio):
    trio[0].tokenizer = copy.deepcopy(trio[0].tokenizer)
    trio[0].tokenizer.add_tokens(["<new>"])
    steered = nla.Divergence(*trio)
    [(_, _, difference)] = steered.parts_in(encode(trio[0].tokenizer, ["A <new> b"]), [[3]])
    assert not difference[0, 700:].any() and difference[0, 2:700].all()
