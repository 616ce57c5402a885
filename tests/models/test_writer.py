import threading

import pytest

from nla import NLAError
from nla.models.writer import Writer, WriterConfig


def test_an_endpoint_is_asked_once_for_each_prompt_and_retried(endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("NLA_API_KEY", "secret")
    endpoint.faults += [429, 503]
    config = WriterConfig("teacher", endpoint.url)
    assert Writer(config, tmp_path)(["a", "b", "a"]) == ["A", "B", "A"]
    assert Writer(config, tmp_path)(["b"]) == ["B"]
    assert len(endpoint.requests) == 4
    assert {(r["path"], r["key"], r["model"]) for r in endpoint.requests} == {
        ("/v1/chat/completions", "Bearer secret", "teacher")
    }


@pytest.mark.parametrize(("faults", "asked"), [([401], 1), ([429] * 9, 5)])
def test_a_lasting_fault_is_named(endpoint, tmp_path, faults, asked):
    endpoint.faults += faults
    with pytest.raises(NLAError, match=f"status {faults[0]}"):
        Writer(WriterConfig("teacher", endpoint.url), tmp_path)(["a", "b"])
    assert len(endpoint.requests) == asked


def test_a_key_in_the_address_is_refused_without_being_repeated():
    with pytest.raises(NLAError, match="no key") as caught:
        WriterConfig("teacher", "http://user:secret@localhost/v1")
    assert "secret" not in str(caught.value)


def test_a_local_model_answers_a_batch_as_it_does_one_by_one(tiny, tmp_path):
    config, prompts = WriterConfig(tiny(), max_tokens=6), ["The King had three", "He"]
    together = Writer(config, tmp_path / "together")(prompts)
    assert all(together) and together == [Writer(config, tmp_path / "alone")([prompt])[0] for prompt in prompts]


def test_an_endpoint_that_times_out_is_asked_again_and_its_answers_are_kept(endpoint, tmp_path, monkeypatch):
    monkeypatch.setattr("nla.models.writer.ATTEMPTS", 2)
    writer, released = Writer(WriterConfig("any", endpoint.url, timeout=0.5), tmp_path), threading.Event()
    endpoint.answer = lambda prompt: prompt if prompt == "a" or released.wait() else ""
    with pytest.raises(NLAError, match="timed out"):
        writer(["a", "b"])
    released.set()
    assert writer(["a", "b"]) == ["a", "b"]
    assert [request["messages"][0]["content"] for request in endpoint.requests] == ["a", "b", "b", "b"]
