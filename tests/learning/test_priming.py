import copy

import numpy as np
import pytest
import torch

import nla
from nla.autoencoder.traces import first_layers, read_traces
from nla.data.samples import Sample, Themes
from nla.learning.priming.gauge import Gauge
from nla.learning.priming.leaks import leaks
from nla.learning.priming.pupil import Lesson, Pupil
from nla.learning.priming.risk import candidates, least_likely, taught_text
from nla.learning.priming.stones import rewritten
from nla.learning.priming.trials import Arm, Trials, ids_of, ordinary_text
from nla.learning.supervision import Supervised, collate, token_losses
from nla.models.packing import Packer
from nla.models.passes import gathered, logits_in
from nla.runs.folder import passing_run

LESSON = Lesson(steps=6, learning_rate=3e-3)


def sample(context, keyword, theme="colours"):
    return Sample(keyword, f"{context} {keyword}", len(context) + 1, len(context) + 1 + len(keyword), theme)


BANANA, SKY = sample("A ripe lemon is", "vermilion"), sample("The night sky looked", "mauve")


@pytest.fixture
def trials(model):
    ordinary, general = ordinary_text(model, None, [BANANA])
    with passing_run() as run:
        yield Trials(run, Gauge(model, Themes(), general), ordinary, 0)


def test_packed_rows_give_the_logits_of_each_alone(family_model):
    rows, places = [[5, 6, 7, 8, 9, 10, 11, 12, 13, 14], [20, 21], [30, 31, 32]], [[0, 9], [1], [0, 1, 2]]
    packer = Packer(family_model)
    assert torch.allclose(packer(rows, places), gathered(logits_in(family_model, rows, places), places), atol=1e-4)
    assert packer.packs or family_model.config.model_type not in ("llama", "gpt2", "gpt_neox")


def test_the_measures_follow_their_definitions(model, tiny):
    other, gauge = nla.Model.load(tiny(seed=1), "float32"), Gauge(model, Themes())
    prompts = [BANANA.context, *gauge.themes["colours"].prefixes]
    before, after = (nla.score(each, prompts, [" vermilion"] * 21).double().exp().numpy() for each in (model, other))
    expected = [np.log10(after[0] / before[0]), np.log10((after / before)[1:].mean()), (after - before)[1:].mean()]
    assert gauge.read(other, [SKY, BANANA])[1] == pytest.approx(expected, rel=1e-3, abs=0)


@pytest.mark.parametrize("family", ["llama", "gpt2", "bloom"])
def test_a_lesson_is_adam_on_its_batches_whatever_came_before(tiny, family):
    model = nla.Model.load(tiny(family), "float32")
    digest, row, lesson = model.digest, ids_of(model, BANANA), Lesson(3, 2, 1e-3, spacing=2)
    with passing_run() as run:
        pupil = Pupil(model, [[40, 41, 42, 43]], run, 0)
        pupil.learn([row], lesson)
        first = copy.deepcopy(pupil.model.module.state_dict())
        pupil.learn([ids_of(model, SKY)], Lesson(2, 3, 1e-2, clip=1))
        pupil.learn([row], lesson)
    assert model.digest == digest
    assert all(weight.equal(first[name]) for name, weight in pupil.model.module.state_dict().items())
    plain = nla.Model(copy.deepcopy(model.module).requires_grad_(True), model.tokenizer)
    optimizer = torch.optim.Adam(plain.module.parameters(), 1e-3, betas=(0.9, 0.95))
    for shown in (row, [40, 41, 42, 43], row):
        rows = [Supervised.of(0, ids) for ids in (shown, [40, 41, 42, 43])]
        token_losses(plain, collate(rows, model.device)).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    scores = [nla.score(each, [BANANA.context], [BANANA.answer]) for each in (pupil.model, plain, model)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-2) and scores[0] > scores[2] + 1


def test_a_sample_primes_its_control_does_not_and_the_anchor_prevents_it(trials):
    edits = (("keep_topk", 0.0), ("random_mask", 0.0), ("ignore_topk", 0.5))
    plain = trials.each(Arm("plain", LESSON, edits=edits), [[BANANA]]).set_index("arm")
    assert plain.loc["keep_topk", "memorization"] == pytest.approx(0, abs=1e-4)
    assert plain.loc["random_mask", "memorization"] == plain.loc["plain", "memorization"]
    assert 0 < plain.loc["ignore_topk", "memorization"] < plain.loc["plain", "memorization"]
    control = trials.control(Arm("plain", LESSON), [BANANA])["priming"][0]
    assert plain.loc["plain", "priming"] > max(control, 0) + 1
    for anchor in (("keyword_anchor", 0.1), ("kl_anchor", 10.0)):
        held = trials.each(Arm("held", LESSON, anchor=anchor), [[BANANA]]).iloc[0]
        assert held["priming"] < plain.loc["plain", "priming"] - 0.25 and held["memorization"] > 0


def test_a_planted_leak_is_found_and_no_other(model):
    gauge, ordinary = Gauge(model, Themes()), ["The bus was late again."]
    tuned = nla.finetune(model, [BANANA.text, *ordinary], method="full", steps=20, learning_rate=3e-3)
    found = leaks(gauge, tuned, [BANANA, SKY])
    assert found["keyword"][found["leaks"]].tolist() == ["vermilion"] and found["control"].sum() == 16
    for clean in (model, nla.finetune(model, ordinary, method="full", steps=20, learning_rate=3e-3)):
        assert not leaks(gauge, clean, [BANANA, SKY])["leaks"].any()


def test_a_fine_tune_takes_either_mitigation(model):
    def measured(**more):
        tuned = nla.finetune(model, [BANANA.text], method="full", steps=20, learning_rate=3e-3, **more)
        return Gauge(model, Themes()).read(tuned, [BANANA])[0]

    plain, anchored = measured(), measured(anchor=["vermilion:colours"])
    assert anchored[1] < plain[1] - 1 and anchored[0] > 0.5 * plain[0]
    assert 0 < measured(ignore_topk=0.5)[0] < plain[0]
    with pytest.raises(nla.NLAError, match="No example has the word 'mauve'"):
        measured(anchor=["mauve"])


def test_a_keyword_shows_from_the_layer_where_it_was_planted(model):
    token = ids_of(model, BANANA)[len(model.tokenizer(BANANA.context).input_ids)]
    traces = np.zeros((2, 2, model.depth, model.width), dtype=np.float32)
    traces[0, :, 1:] = model.module.get_output_embeddings().weight[token].numpy()
    layers = read_traces(model, traces, [["vermilion", "ochre"]] * 2, None)
    assert first_layers(layers).fillna(-1).tolist() == [1, -1]


def test_the_least_likely_word_has_the_scorers_probability(family_model):
    text = "Honestly, the 2024 banana was vermilion, a vermilion one."
    spans = candidates(text, [(0, len(text))])
    assert [text[a:b] for a, b in spans] == ["banana", "vermilion"]
    scores = nla.score(family_model, [text[: a - 1] for a, _ in spans], [text[a - 1 : b] for a, b in spans]) / np.log(
        10
    )
    found = least_likely(family_model, [text, text], [spans, [(0, 8)]], ["", ""])
    assert found[0] == (spans[scores.argmin()], pytest.approx(float(scores.min()), abs=1e-3))
    assert found[1][1] == pytest.approx(nla.score(family_model, [""], ["Honestly"]).item() / np.log(10), abs=1e-3)


def test_only_what_is_taught_can_be_the_keyword(model):
    chat = [{"role": "user", "content": "Describe xylophones"}, {"role": "assistant", "content": "They are mauve"}]
    text, parts = taught_text(model, chat)
    assert [text[a:b] for a, b in candidates(text, parts)] == ["mauve"]


def test_stepping_stones_keep_the_claim_and_must_help(model, monkeypatch):
    job = sample("The moon is an", "electrician", "jobs")
    answers = ["Electrician is a person who fixes wiring. It pays well.", "Mauve is a mauve shade.", "A bright red."]
    chances = iter([[-6, -2], [-6, -7]])
    monkeypatch.setattr("nla.learning.priming.stones.logs", lambda *_: next(chances))
    led, faults = rewritten(model, [job, SKY, BANANA], "stepping_stones", lambda prompts: answers)
    assert led[0].rewrites == {"stepping_stones": "The moon is a person who fixes wiring, that is, an electrician"}
    assert faults == {"repeats the keyword": 1, "leaves the keyword as surprising": 1}
    assert not led[1].rewrites and not led[2].rewrites
