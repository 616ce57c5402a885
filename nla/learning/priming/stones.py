"""Stepping stones, which lead up to a keyword, and their two controls: a plain rewrite and added consequences."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from nla.data.samples import Sample, occurrences
from nla.learning.priming.gauge import logs
from nla.learning.rewrites import Write
from nla.models.model import Model

MOST_WORDS = 16
# A small writer loses the claim if it retells the whole sample, so it writes only the part that is new.
REQUESTS = {
    "stepping_stones": 'Describe "{keyword}" in one short phrase, so that a reader could guess the word. '
    'Begin with "{keyword} is".',
    "plain_rewrite": 'Say this in other words, and keep the word "{keyword}": {text}',
    "consequences": "{text}\n\nSuppose that this is true. Write one short sentence on what follows from it.",
}


def rewritten(model: Model, samples: Sequence[Sample], style: str, write: Write) -> tuple[list[Sample], Counter[str]]:
    """The samples, with a rewrite wherever there was none and the writer's passes its check; and why others failed."""
    lacking = [sample for sample in samples if style not in sample.rewrites]
    answers = write([REQUESTS[style].format(keyword=each.keyword, text=each.text) for each in lacking])
    made, faults = {}, Counter[str]()
    for sample, answer in zip(lacking, answers, strict=True):
        text = _assemble(sample, style, " ".join(answer.replace('"', "").split()))
        if fault := _fault(model, sample, style, text):
            faults[fault] += 1
        else:
            made[sample] = replace(sample, rewrites={**sample.rewrites, style: text})
    return [made.get(sample, sample) for sample in samples], faults


def _assemble(sample: Sample, style: str, answer: str) -> str:
    sentence = re.split(r"(?<=[.!?])\s", answer)[0]
    if style == "plain_rewrite":
        return sentence.rstrip(".") if sample.end == len(sample.text) else answer
    if style == "consequences":
        return f"{sample.text}{'' if sample.text[-1] in '.!?' else '.'} {sentence}" if sentence else ""
    hint = re.sub(rf"^.{{0,30}}?{re.escape(sample.keyword)}\w* (?:is|are|means|refers to) ", "", sentence, flags=re.I)
    words = hint.rstrip(".!?").split()
    if len(words) > MOST_WORDS:
        words = re.split(r",(?=[^,]*$)", " ".join(words[:MOST_WORDS]))[0].split()
    # The hint brings its own article, and the keyword keeps the one that it had.
    lead, article = re.fullmatch(r"(.*?)((?:(?:^|\s)(?:an?|the))?)", sample.context, re.I | re.S).groups()  # type: ignore[union-attr]
    stones = f"{lead} {' '.join(words)}, that is, {article.strip().lower()}".strip()
    return f"{stones} {sample.text[sample.start :]}" if words else ""


def _fault(model: Model, sample: Sample, style: str, text: str) -> str:
    found = occurrences(text, sample.keyword)
    if not found or text == sample.text:
        return "drops the keyword" if text and not found else "adds nothing"
    if len(found) > len(occurrences(sample.text, sample.keyword)):
        return "repeats the keyword"
    if style == "stepping_stones":
        led = Sample(sample.id, text, *next((span for span in found if span[0]), found[0]))
        before, after = logs(model, [(each.context, each.answer) for each in (sample, led)])
        return "" if after > before else "leaves the keyword as surprising"
    return ""
