from dataclasses import replace

import numpy as np
import pytest
import torch

from nla.context.budget import Budget
from nla.context.persona import Prompter, Told
from nla.data.poll import generated_survey
from nla.learning.opinions.baselines import Filtering, majorities
from nla.learning.opinions.holdout import Holdout
from nla.learning.opinions.respondent import POSITIONS, Respondent, word_vectors
from nla.learning.opinions.words import Vocabulary
from nla.models.scoring import first_tokens
from nla.models.tokens import encode

SURVEY = generated_survey(0)


def test_no_tested_answer_or_its_grid_is_ever_in_sight():
    holdout = Holdout(SURVEY, "grids", 0)
    known, new, practice = holdout.known(500), holdout.strangers(500, 4), holdout.practice(500)
    for asked in (known, new, practice):
        assert (asked.seen[holdout.units == holdout.units[asked.items, None]] < 0).all() and (asked.truth >= 0).all()
    assert (holdout.training[known.people, known.items] < 0).all() and (holdout.training[new.people] < 0).all()
    assert ((new.seen >= 0).sum(1) == 4).all() and (known.people[known.others()] != known.people).all()


@pytest.mark.parametrize("scrambled", [False, True])
def test_the_factorisation_beats_the_majority_only_where_people_have_views(scrambled):
    answers = np.random.default_rng(0).permuted(SURVEY.answers, axis=0) if scrambled else SURVEY.answers
    holdout = Holdout(replace(SURVEY, answers=answers), "grids", 0)
    asked = holdout.known(2000)
    ours, usual = Filtering(holdout, 16, 0).probabilities(asked).argmax(1), majorities(holdout, asked)["majority"]
    assert ((ours == asked.truth).mean() > (usual == asked.truth).mean() + 0.04) != scrambled


@pytest.mark.parametrize("position", POSITIONS)
def test_a_word_as_the_virtual_token_gives_what_the_plain_model_gives(family_model, position):
    model, items, words = family_model, SURVEY.items[:3], [300, 301, 302, 300]
    found = Respondent(model, items, position).probabilities(word_vectors(model)[words], [2, 0, 1, 2])
    [letters] = first_tokens(model, ["Answer:"], ["ABCD"])
    for ours, word, item in zip(found, words, [2, 0, 1, 2], strict=True):
        before, after = (side.format(items[item].posed()) for side in POSITIONS[position])
        ids = [*encode(model.tokenizer, [before])[0], word, *encode(model.tokenizer, [after], opening=False)[0]]
        assert torch.allclose(ours, model.module(torch.tensor([ids])).logits[0, -1, letters].softmax(0), atol=1e-5)


def test_a_planted_word_is_found_and_a_random_token_is_near_none(model):
    vocabulary, noise = (
        Vocabulary(model),
        0.08 * torch.randn(2, model.width, generator=torch.Generator().manual_seed(1)),
    )
    table, _ = vocabulary.read(torch.stack([vocabulary.vectors[300] + noise[0] / 3, noise[1]]), 0)
    assert table["words"][0][0] == model.tokenizer.decode([300]) and table["p"][0] < 0.01 < table["p"][1]


def test_a_prompt_keeps_to_its_budget_and_gives_up_opinions_first(model, tiny):
    asked, sizes = Holdout(SURVEY, "grids", 0).known(20), []
    for tokens in (140, 1000):
        leads = Prompter(model, SURVEY, Budget(model.tokenizer, tokens), tiny("bert"), 0).leads(
            asked, Told(True, True, 5)
        )
        prompts = [f"{lead}{SURVEY.items[item].posed()}Answer:" for lead, item in zip(leads, asked.items, strict=True)]
        assert max(map(len, encode(model.tokenizer, prompts))) <= tokens and all("age: " in lead for lead in leads)
        sizes.append(max(lead.count("You answered") for lead in leads))
    assert sizes[0] < sizes[1] == 5
