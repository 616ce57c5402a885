import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import nla
from nla.autoencoder.sources import SelfWritten
from nla.data import lists
from nla.models import lanes, sampling, tokens
from nla.models.hooks import read, undisturbed
from nla.models.membership import membership

TEXTS = lists.ordinary()[:60]


@pytest.fixture
def threads(monkeypatch):
    """Sets torch's number of threads, and returns the lanes that have been opened since."""
    held, spread, opened = torch.get_num_threads(), lanes._spread, []
    monkeypatch.setattr(lanes, "LEAST_WORK", 0)
    monkeypatch.setattr(lanes, "MOST_IDLE", 1)
    monkeypatch.setattr(tokens, "CPU_BATCH_TOKENS", 128)
    monkeypatch.setattr(sampling, "LANE_ROWS", 2)
    monkeypatch.setattr(lanes, "_spread", lambda *given: opened.append(given[-1]) or spread(*given))
    yield lambda count: torch.set_num_threads(count) or opened.clear() or opened
    torch.set_num_threads(held)


def results(model):
    yield nla.capture(model, TEXTS, [1]).vectors(1)
    yield nla.score(model, [text for text in TEXTS[:20] for _ in range(3)], TEXTS)
    yield torch.tensor(membership(model, TEXTS).to_numpy())


def test_lanes_read_what_one_does(family_model, threads):
    threads(1)
    alone, opened = list(results(family_model)), threads(2)
    for count, (found, expected) in enumerate(zip(results(family_model), alone, strict=True), 1):
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)
        assert opened == [2] * count
    assert torch.get_num_threads() == 2 and all(map(undisturbed, family_model.module.modules()))


def test_lanes_write_what_one_does_and_the_same_again(model, threads):
    def written():
        source = SelfWritten(model, lists.openings(), 12, 0).round(0, 9, [("residual", 1)], 2)
        texts = nla.generate(model, [*TEXTS[:9], *TEXTS[:3]], 6, temperature=1.0, seed=3)
        return texts, source.index.to_dict(), source.vectors["residual", 1].float()

    threads(1)
    alone, opened = written(), threads(3)
    first, second = written(), written()
    assert opened == [3] * 4 and first[:2] == alone[:2] and len(set(first[0])) == 12
    assert torch.equal(first[2], second[2]) and torch.allclose(first[2], alone[2], atol=0.02)


def test_an_adapter_goes_into_the_lanes(model, threads):
    tuned = nla.finetune(model, TEXTS[:4], steps=2, learning_rate=0.01)
    threads(1)
    alone, opened = next(results(tuned)), threads(2)
    assert torch.allclose(next(results(tuned)), alone, atol=1e-4) and opened
    assert not torch.allclose(next(results(model)), alone, atol=1e-2)


def test_a_users_hook_is_called_on_the_users_thread(model, threads):
    opened, callers = threads(2), set()
    with model.blocks[0].mlp.register_forward_hook(lambda *_: callers.add(threading.get_ident())):
        list(results(model))
    assert callers == {threading.get_ident()} and not opened


def test_an_error_in_one_lane_ends_the_other(model, threads):
    begun = threading.Event()

    def work(lane, fails):
        if fails and begun.wait():
            raise nla.NLAError("planted")
        while True:
            read(lane, torch.ones(1, 4, dtype=torch.long), [("residual", 1)])
            begun.set()

    threads(2)
    with torch.no_grad(), pytest.raises(nla.NLAError, match="planted"):
        lanes.abreast(model, work, [False, True, False], [1, 1, 1])
    assert torch.get_num_threads() == 2


def test_uneven_parts_keep_all_the_threads(model, threads, monkeypatch):
    monkeypatch.setattr(lanes, "MOST_IDLE", 0.1)
    threads(2)
    for sizes, expected in ([100, 10], 2), ([50, 100, 50], 1):
        seen = []
        with torch.no_grad():
            lanes.abreast(model, lambda _, own: own.append(torch.get_num_threads()), [seen] * len(sizes), sizes)
        assert seen == [expected] * len(sizes)


def test_a_parametrized_model_goes_into_the_lanes_and_a_new_thread_has_every_core(model, threads):
    torch.nn.utils.parametrize.register_parametrization(model.blocks[0].mlp.up_proj, "weight", torch.nn.Tanh())
    model.module.eval()
    threads(1)
    alone, opened, counts = next(results(model)), threads(2), []
    assert torch.allclose(next(results(model)), alone, atol=1e-4) and opened

    def work(*_):
        with ThreadPoolExecutor(1) as pool:
            counts.append(pool.submit(torch.get_num_threads).result())

    with torch.no_grad():
        lanes.abreast(model, work, [0, 1], [1, 1])
    assert counts == [2, 2]


def test_a_users_threads_share_a_model(model):
    def found(text):
        return nla.score(model, [text], [text]), nla.capture(model, [text], [len(text) % 3]).vectors(len(text) % 3)

    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(found, TEXTS[:16])), list(map(found, TEXTS[:16])))
