"""Chat and completion services, whole and streamed."""

import json
import os
import time

import pytest
import urllib3

from tests.support.chat import chat_server, complete, endless, write_model
from tests.support.cli import fixturegen, reported
from tests.support.servers import serving


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """Built on first contact with a healthy server, and then without its model."""
    folder = tmp_path_factory.mktemp("chat")
    with chat_server() as server:
        fixturegen("test", write_model(folder / "toy"), server.url, "--out", folder / "out")
    (folder / "toy/model.onnx").unlink()
    return folder / "out"


def diagnoses(run):
    return {r.get("diagnosis") for r in run.report["results"] if r["status"] == "failed"}


def test_a_server_that_parts_at_near_ties_passes(tree):
    with chat_server(noise=0.19, bare=True, events=lambda events: events[:-1]) as server:
        fixturegen("replay", tree, server.url)
    asked = [body for body in server.asked if body]
    assert any(complete(body)[0] != complete(body, noise=0.19)[0] for body in asked)
    assert len(server.asked) <= 60 and any(body.get("stream") for body in asked)
    assert {body["temperature"] for body in asked} == {0}


def _crossing():
    waiting = []

    def swap(body):
        waiting.append(body)
        time.sleep(0.02)
        other = waiting[0]
        waiting.remove(body)
        return body | {"messages": other["messages"]}

    return swap


def _broken(events):
    return [event.replace("\\u00e9", "\\ufffd\\ufffd") for event in events]


FAULTS = {
    "another template": ("template", {"form": "[{}] "}, "counts"),
    "history dropped": (
        "template",
        {"swap": lambda body: body | {"messages": body["messages"][-1:]}, "bare": True},
        "turns",
    ),
    "cut": ("truncation", {"kept": 300}, "300 tokens"),
    "characters": ("tokenisation", {"edit": lambda text: text.replace("🦊", "?")}, "🦊"),
    "stop ignored": ("stop", {"stops": False}, "goes on past"),
    "ends early": ("stop", {"most": 3}, "ends texts early"),
    "characters split": ("stream", {"events": _broken}, "\ufffd"),
    "stream breaks off": ("stream", {"events": lambda events: events[:-2]}, "breaks off"),
    "error after 200": (
        "stream",
        {"events": lambda events: [*events[:-1], '{"error": "no memory"}', "[DONE]"]},
        "no memory",
    ),
    "replies crossed": ("load", {"swap": _crossing()}, "right alone"),
    "coarse": ("precision", {"noise": 0.9}, "int8"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named(tree, name):
    diagnosis, settings, words = FAULTS[name]
    with chat_server(**settings) as server:
        run = reported("replay", tree, server.url, expect=1)
    assert diagnoses(run) - {None} == {diagnosis} and words in run.said, run.said


def test_a_cache_that_goes_by_the_start_is_not_put_down_to_the_template(tree):
    known = {}

    def by_start(body):
        first = body["messages"][0]
        is_cached = first["role"] == "system" and not body.get("stop") and body["max_tokens"] > 3
        return known.setdefault(first["content"], body) if is_cached else body

    with chat_server(swap=by_start) as server:
        run = reported("replay", tree, server.url, "--concurrency", 1, expect=1)
    assert diagnoses(run) == {None} and "another prompt's text" in run.said


def test_an_answer_that_comes_as_reasoning_fails(tree):
    def as_thoughts(events):
        return [event.replace('"content"', '"reasoning_content"') for event in events]

    with chat_server(events=as_thoughts) as server:
        assert "comes as reasoning" in fixturegen("replay", tree, server.url, expect=1).said


def test_only_one_endless_stream_is_waited_for(tree):
    with chat_server(events=endless) as server:
        run = reported("replay", tree, server.url, "--timeout", 1, expect=1)
    assert diagnoses(run) == {"stream"} and "within 1 s" in run.said
    assert sum(bool(body.get("stream")) for body in server.asked) == 1


def test_a_model_without_a_template_is_asked_for_completions(tmp_path):
    model, out = write_model(tmp_path / "base", template=False), tmp_path / "out"
    with chat_server() as server:
        fixturegen("test", model, server.url, "--out", out)
    assert not any("messages" in body for body in server.asked)
    with chat_server(edit=lambda text: f"\1{text}") as server:
        assert diagnoses(reported("replay", out, server.url, expect=1)) == {"tokenisation"}


def test_a_prompt_of_your_own_stays_text(tmp_path):
    (tmp_path / "own.txt").write_text("${FIXTUREGEN_SECRET}\n")
    (tmp_path / "fixturegen.toml").write_text('[[model]]\nmatch = "*"\ndata = "own.txt"\n')
    model = write_model(tmp_path / "toy")
    with chat_server() as server:
        fixturegen("test", model, server.url, "--out", "out", cwd=tmp_path)
    assert any("${FIXTUREGEN_SECRET}" in str(body) for body in server.asked)


def test_a_model_too_large_for_memory_is_refused(tmp_path):
    model = write_model(tmp_path / "huge")
    (model / "model.onnx").rename(model / "model.safetensors")
    os.truncate(model / "model.safetensors", 2**42)  # sparse, and far too long to read
    with chat_server() as server:
        run = fixturegen("test", model, server.url, "--out", tmp_path / "out", expect=2)
    assert all(words in run.said for words in ("4,096.0 GiB", "larger machine", "record"))
    run = fixturegen("build", model, tmp_path / "out", expect=None, timeout=60)
    assert run.code and "larger machine" in run.said


def test_a_recording_is_replayed_and_served(tmp_path):
    asked = {"model": "served", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9}
    bodies, out = tmp_path / "bodies.jsonl", tmp_path / "out"
    bodies.write_text(json.dumps(asked | {"stream": True}))
    with chat_server() as server:
        route = f"{server.url}/v1/chat/completions"
        fixturegen("record", route, out, "--requests", bodies)
        fixturegen("record", route, tmp_path / "samples")
    with chat_server(events=lambda events: events[1:]) as server:
        route = f"{server.url}/v1/chat/completions"
        assert "streamed" in fixturegen("record", route, out, "--requests", bodies, expect=1).said
        assert diagnoses(reported("replay", out, server.url, expect=1)) == {"stream"}
    with chat_server(noise=0.19) as server:
        fixturegen("replay", tmp_path / "samples", server.url)
    with chat_server(form="[{}] ") as server:
        fixturegen("replay", tmp_path / "samples", server.url, expect=1)
    with serving(out) as server:
        fixturegen("replay", out, server.http)
        route = f"{server.http}/v1/chat/completions"
        whole = urllib3.request("POST", route, json=asked | {"max_tokens": None}).json()
        assert whole["choices"][0]["message"]["content"] == complete(asked)[0]
        assert urllib3.request("POST", route, json=asked | {"max_tokens": 1}).status == 400
