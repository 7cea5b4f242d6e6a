"""Replay against right and wrong servers.

Tables of faults go through `fixturegen.replay`, which saves a process for each row.
"""

import gzip
import itertools
import shlex
import shutil
import socket
import threading

import grpc
import numpy as np
import pytest

from fixturegen import FixturegenError, replay
from tests.replay.support import FAULTS, SECRET, SENT, XFAIL, against, both, built, codes, rules
from tests.support.cli import build, reported
from tests.support.wrong_servers import Behaviour, X, compute, running, self_signed, write_model


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return built(tmp_path_factory)


@pytest.fixture(scope="module")
def negative(tmp_path_factory):
    return built(tmp_path_factory, "--negative", models=("pair", "second"))


@both
@pytest.mark.parametrize("typed", [False, True])
def test_a_right_server_gets_the_stored_bytes_and_passes(out, scheme, typed):
    server = Behaviour(typed=typed)
    with running(scheme, server) as url:
        run = reported(
            "replay", out, url, "--concurrency", 1, env={"http_proxy": url.replace(scheme, "http")}
        )
    assert run.statuses == {f"pair/set/{name}": "passed" for name in SENT[scheme]}
    assert server.bodies == [(out / "pair/set" / name).read_bytes() for name in SENT[scheme]]
    assert all(path.startswith("/v") for path in server.paths)


WRONG = {
    "1% off": (lambda o: o | {"next": o["next"] * 1.01}, "value-mismatch", "6 of 6 values differ"),
    "swapped": (
        lambda o: {"double": o["next"], "next": o["double"]},
        "value-mismatch",
        'its values came under the name "next"',
    ),
    "dropped": (lambda o: {"double": o["double"]}, "missing-output", '"next" is missing'),
    "surplus": (lambda o: o | {"more": X}, "surplus-output", '"more" was not expected'),
    "type": (lambda o: o | {"next": o["next"].astype("f8")}, "type-mismatch", "is float64[2,3]"),
    "shape": (lambda o: o | {"next": o["next"].ravel()}, "shape-mismatch", "is float32[6]"),
}


@both
@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_server_fails_for_the_right_reason(out, scheme, fault):
    spoil, code, words = WRONG[fault]
    report = against(scheme, out, Behaviour(outputs=spoil))
    assert not report.ok and codes(report) == [code] * len(SENT[scheme])
    assert all(words in r.message and r.mismatches[0].code == code for r in report.results)


def test_a_mismatch_gives_a_command_and_a_tolerance_that_both_work(negative, tmp_path):
    server = Behaviour(outputs=lambda o: o | {"next": o["next"] + (X == 50) * np.float32(0.5)})
    with running("http", server) as url:
        message = reported("replay", negative, url, expect=1).results["second/set/request.pb"][
            "message"
        ]
        assert "1 of 6 values" in message and "at [1, 1]: expected 51.0, got 51.5" in message
        command = shlex.split(message.rpartition("Reproduce: fixturegen")[2])
        failed = {k for k, v in reported(*command, expect=1).statuses.items() if v == "failed"}
        assert failed == {"second/set/request.pb", "second/set/request.json"}
        atol = message.partition("atol = ")[2].split()[0]
        config = rules(tmp_path, f'[[tolerance]]\nmatch = "**"\natol = {atol}')
        assert replay(negative, url, config=config).ok


@both
def test_bad_requests_must_be_refused(negative, scheme):
    report = against(scheme, negative)
    assert report.summary["passed"] == len(report.results) == 2 * 6 * len(SENT[scheme])
    assert {r.details["negative"] for r in report.results} == {None, *FAULTS}
    with running(scheme, Behaviour(on_bad_request=lambda: compute(X))) as url:
        run = reported("replay", negative, url, expect=1)
    for result in run.results.values():
        assert result["code"] == ("request-accepted" if result["negative"] else None)


@both
def test_a_server_that_a_bad_request_spoils_fails(negative, scheme):
    server = Behaviour()
    server.on_bad_request = lambda: setattr(server, "outputs", WRONG["1% off"][0])
    report = against(scheme, negative, server)
    first = next(r for r in report.results if r.status == "failed")
    assert (first.code, first.details["negative"]) == ("server-unhealthy", "missing-input")


@both
def test_a_server_that_a_bad_request_kills_fails_despite_xfail(negative, scheme, tmp_path):
    def die():
        server.stop()
        raise ConnectionResetError

    server, config = Behaviour(on_bad_request=die), rules(tmp_path, XFAIL + 'negative = "*"')
    report = against(scheme, negative, server, config=config)
    assert [r.code for r in report.results if r.status == "failed"] == ["server-unhealthy"]
    assert report.error.exit_code == 3


def test_hanging_up_on_a_bad_request_is_a_refusal_with_a_warning(negative):
    def hang_up():
        raise ConnectionResetError

    report = against("http", negative, Behaviour(on_bad_request=hang_up), only="pair")
    assert report.ok and [bool(r.warnings) for r in report.results] == [False] * 4 + [True] * 20


def test_a_rate_limit_is_no_refusal(negative):
    server = Behaviour()
    server.over_http = lambda handler: len(server.bodies) > 1 and handler.answer(429)
    report = against("http", negative, server, only="pair", formats="v2", timeout=1)
    assert {r.code for r in report.results if r.details["negative"]} <= {
        "unavailable",
        "inconclusive",
    }
    assert "unavailable" in codes(report)


def test_an_unavailable_backend_is_no_refusal_over_grpc(negative):
    calls = []
    server = Behaviour(
        over_grpc=calls.append,
        on_bad_request=lambda: calls[-1].abort(grpc.StatusCode.UNAVAILABLE, "upstream reset"),
    )
    report = against("grpc", negative, server, only="pair", formats="v2")
    assert codes(report) == [None] + ["unavailable"] * 5


def test_a_server_that_refuses_everything_passes_no_bad_request(negative):
    report = against(
        "http",
        negative,
        Behaviour(over_http=lambda h: h.answer(404)),
        only="pair",
        formats=["ort", "v2"],
    )
    assert codes(report) == ["request-refused"] * 4 + ["inconclusive"] * 20


def test_binary_is_skipped_only_if_the_server_does_not_declare_it(out):
    report = against("http", out, Behaviour(binary=False))
    assert report.ok and codes(report) == [None, None, None, "no-binary-extension"]
    report = against("http", out, Behaviour(binary=False, extensions=["binary_tensor_data"]))
    assert codes(report) == [None, None, None, "request-refused"]


@pytest.mark.parametrize("status", [400, 500])
def test_a_crash_on_binary_requests_is_a_warning(out, status):
    server = Behaviour(over_http=lambda h: h.body[-1:] != b"}" and h.answer(status, b"boom"))
    report = against("http", out, server, formats="v2")
    warned = [text for result in report.results for text in result.warnings]
    assert report.ok and [text.endswith("500: boom") for text in warned] == [True] * (status == 500)


def test_binary_is_not_skipped_if_another_model_takes_it(negative):
    def picky(handler):
        return "pair" in handler.path and not handler.body.endswith(b"}") and handler.answer(500)

    report = against("http", negative, Behaviour(over_http=picky), formats="v2")
    assert [r.id for r in report.results if r.status == "failed"] == ["pair/set/v2/request.bin"]


def endless(handler, piece, pause=0.0, head=b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"):
    handler.wfile.write(head)
    while not handler.server.behaviour.released.wait(pause):
        handler.wfile.write(piece)
    return True


BROKEN = {
    "html": ("invalid-reply", lambda h: h.answer(200, b"<html>Welcome</html>")),
    "not http": ("invalid-reply", lambda h: h.wfile.write(b"SSH-2.0-server\r\n")),
    "cut off": ("invalid-reply", lambda h: h.answer(200, b"{", **{"Content-Length": 99})),
    "bad gzip": ("invalid-reply", lambda h: h.answer(200, b"{}", **{"Content-Encoding": "gzip"})),
    "nested": ("invalid-reply", lambda h: h.answer(200, b'{"outputs":' + b"[" * 99_999)),
    "hang-up": ("connection-lost", lambda h: True),
    "redirect": ("request-refused", lambda h: h.answer(307, Location="/elsewhere")),
    "gateway": ("unavailable", lambda h: h.answer(503)),
    "declared huge": ("reply-too-large", lambda h: h.answer(200, **{"Content-Length": 2**40})),
    "endless": ("reply-too-large", lambda h: endless(h, bytes(2**20))),
    "inflating": (
        "reply-too-large",
        lambda h: h.answer(
            200, gzip.compress(bytes(17 * 2**20), 1), **{"Content-Encoding": "gzip"}
        ),
    ),
    "silent": ("timeout", lambda h: h.server.behaviour.released.wait()),
    "dripping body": ("timeout", lambda h: endless(h, b" ", 0.02)),
    "dripping head": ("timeout", lambda h: endless(h, b"a", 0.02, b"HTTP/1.1 200 OK\r\nA: ")),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_http_reply_is_a_clear_failure(out, fault):
    code, misbehave = BROKEN[fault]
    server = Behaviour(over_http=misbehave, extensions=["binary_tensor_data"])
    report = against(
        "http", out, server, formats=("ort", "v2"), timeout=0.3 if code == "timeout" else 60
    )
    assert codes(report) == [code] * 4 and not report.error and "/elsewhere" not in server.paths


@pytest.mark.parametrize("code", ["invalid-reply", "reply-too-large", "timeout", "request-refused"])
def test_a_broken_grpc_reply_is_a_clear_failure(out, code):
    server = Behaviour()
    server.over_grpc = {
        "invalid-reply": lambda _: b"\xff" * 9,
        "reply-too-large": lambda _: bytes(17 * 2**20),
        "timeout": lambda _: server.released.wait() and b"",
        "request-refused": lambda context: context.abort(grpc.StatusCode.UNAVAILABLE, "no model"),
    }[code]
    report = against("grpc", out, server, timeout=0.3 if code == "timeout" else 60)
    assert codes(report) == [code] * 2 and not report.error


def test_messages_over_4_mib(tmp_path_factory):
    large = built(tmp_path_factory, x=np.ones((420_000, 3), np.float32))
    assert against("grpc", large).summary["passed"] == 2
    assert against("http", large, formats="ort").summary["passed"] == 2


@both
def test_an_unreachable_server_is_exit_3_despite_xfail(out, scheme, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"{scheme}://127.0.0.1:{closed.getsockname()[1]}"
        flags = "--config", rules(tmp_path, XFAIL), "--wait", 0.2
        run = reported("replay", out, url, *flags, expect=3)
    assert run.report["error"]["code"] == "unreachable" and url in run.stderr


@both
@pytest.mark.parametrize("late", ["server", "model"])
def test_wait_holds_requests_back_until_all_is_ready(out, scheme, late):
    polls = itertools.count(1)

    def ready(route):
        assert not server.bodies
        return 400 if route == late and next(polls) < 3 else 200

    server = Behaviour(ready=ready)
    assert against(scheme, out, server, wait=60, formats="v2").ok and next(polls) == 4
    never = Behaviour(ready=lambda _: 503)
    assert against(scheme, out, never, wait=0.2).error.code == "not-ready" and not never.bodies


@pytest.mark.parametrize("missing", [("model",), ("model", "server")])
def test_wait_does_without_readiness_routes(out, missing):
    server = Behaviour(ready=lambda route: 404 if route in missing else 200)
    assert against("http", out, server, wait=86_400).ok


@both
def test_headers_are_sent_and_never_printed(out, scheme, tmp_path):
    server = Behaviour(
        over_http=lambda h: h.answer(401, f"bad token {SECRET}".encode()),
        over_grpc=lambda context: context.abort(grpc.StatusCode.UNAUTHENTICATED, SECRET),
    )
    files = "--junit", tmp_path / "r.xml", "--html", tmp_path / "r.html"
    with running(scheme, server) as url:
        header = f"Authorization: Bearer {SECRET}"
        run = reported("replay", out, url, "-v", "--header", header, *files, expect=1)
    assert {headers["authorization"] for headers in server.headers} == {f"Bearer {SECRET}"}
    assert "--header 'Authorization: ***'" in run.stdout and "Give credentials" in run.stdout
    assert SECRET not in run.said + str(run.report) + "".join(f.read_text() for f in files[1::2])


def test_a_header_is_hidden_however_the_server_escapes_it(out):
    echoes = rb"to/k+en= to\/k+en= to/k\u002Ben\u003d to/k%2ben%3D to&#x2F;k&#43;en="
    server = Behaviour(over_http=lambda h: h.answer(401, echoes))
    report = against("http", out, server, headers={"Authorization": "Basic to/k+en="})
    assert "HTTP 401: *** *** *** *** ***\n" in report.results[0].message


def test_no_part_of_a_long_header_is_shown_from_a_garbled_reply(out):
    entry = f'"name": "next", "shape": [1], "datatype": "FP32", "data": ["{"k" * 60}"]'
    server = Behaviour(over_http=lambda h: h.answer(200, f'{{"outputs": [{{{entry}}}]}}'.encode()))
    report = against("http", out, server, headers={"X-Key": "k" * 60}, formats="v2")
    assert codes(report) == ["invalid-reply"] * 2 and "kkkk" not in report.results[0].message


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
def test_tls_needs_the_right_ca_and_name(out, scheme, tmp_path):
    right, other = self_signed(tmp_path / "a.pem"), self_signed(tmp_path / "b.pem", "DNS:b.invalid")
    with running(scheme, Behaviour(), right) as url:
        assert set(reported("replay", out, url, "--ca-file", right).counts) == {"passed"}
        for ca_file in (None, other):
            assert replay(out, url, ca_file=ca_file, wait=86_400).error.code == "tls-failed"
    with running(scheme, Behaviour(), other) as url:
        assert replay(out, url, ca_file=other).error.code == "tls-failed"


def test_xfail_can_name_an_encoding_and_passing_fails(out, tmp_path):
    config = rules(tmp_path, XFAIL + 'encoding = "json"\n' + XFAIL.replace("**", "typo"))
    report = against("http", out, Behaviour(outputs=WRONG["dropped"][0]), config=config)
    assert [r.status for r in report.results] == ["failed", "xfailed", "xfailed", "failed"]
    assert len(report.warnings) == 1 and '"typo") matches nothing' in report.warnings[0]
    assert codes(against("http", out, config=config)) == [None, *["unexpected-pass"] * 2, None]


def test_an_altered_file_is_never_sent(negative, tmp_path):
    copy = shutil.copytree(negative, tmp_path / "copy")
    (copy / "second/set/response.json").write_text("{}")
    server = Behaviour()
    report = against("http", copy, server, config=rules(tmp_path, XFAIL.replace("**", "second")))
    assert [(r.id, r.code) for r in report.results if r.code] == [("second/set", "altered")]
    assert not any("second" in path for path in server.paths)


def test_replaying_nothing_is_a_failure(out, tmp_path):
    config = rules(tmp_path, '[[skip]]\nmatch = "pair"\nreason = "later"')
    assert against("http", out, config=config).error.code == "no-fixtures"
    with pytest.raises(FixturegenError, match="no fixture that --only matches"):
        against("http", out, only="other")


@both
def test_repeat_is_concurrent_and_checks_every_reply(out, scheme):
    together, turn, arrivals = (
        threading.Barrier(4, timeout=60),
        itertools.count(),
        itertools.count(),
    )
    server = Behaviour(outputs=lambda right: (next(arrivals) < 4 and together.wait(), right)[1])
    with running(scheme, server) as url:
        run = reported("replay", out, url, "--format", "v2", "--repeat", 20, "--concurrency", 4)
    del run.report["results"][-1]  # the round under load
    assert "p99" in run.stdout
    for result in run.results.values():
        times = list(result["latency_ms"].values())
        assert result["requests"] == 20 and times == sorted(times) and times[0] > 0
    flaky = Behaviour(outputs=lambda o: WRONG["1% off"][0](o) if next(turn) == 13 else o)
    first, *rest = against(scheme, out, flaky, repeat=20, concurrency=4).results
    assert first.code == "value-mismatch" and "1 of 20 replies" in first.message
    assert {outcome.status for outcome in rest} == {"passed"}


def test_a_request_that_had_to_be_sent_again_is_a_warning(out):
    turn = itertools.count()
    report = against("http", out, Behaviour(over_http=lambda _: next(turn) == 1))
    assert report.ok and [len(r.warnings) for r in report.results] == [0, 1, 0, 0]


@pytest.mark.parametrize(
    ("code", "url", "options"),
    [
        ("invalid-url", "{}", {}),
        ("invalid-url", "ftp://{}", {}),
        ("invalid-url", "http://{}99999", {}),
        ("invalid-url", "grpc://{}/path", {}),
        ("invalid-url", f"http://me:1/{SECRET}@{{}}", {}),
        ("invalid-url", f"http://me:{SECRET}#@{{}}", {}),
        ("invalid-url", f"grpc://{{}}?key={SECRET}", {}),
        ("invalid-url", f"http://me:{SECRET}@{{}}", {"headers": {"authorization": "other"}}),
        ("invalid-option", "http://{}", {"authority": "https://a.example"}),
        ("invalid-option", "http://{}", {"authority": "a.example", "headers": {"Host": "b"}}),
        ("invalid-option", "http://{}", {"cert_file": __file__}),
        ("invalid-option", "https://{}", {"cert_file": __file__}),
        ("invalid-option", "grpcs://{}", {"key_file": __file__}),
        ("invalid-header", "http://{}", {"headers": {"A": f"{SECRET}\r\nB: c"}}),
        ("invalid-header", "http://{}", {"headers": {f"Bearer {SECRET}": ""}}),
        ("invalid-header", "http://{}", {"headers": {"Content-Length": "1"}}),
        ("invalid-option", "http://{}", {"ca_file": __file__}),
        ("invalid-option", "https://{}", {"ca_file": __file__}),
        ("invalid-option", "http://{}", {"timeout": float("nan")}),
        ("invalid-option", "http://{}", {"repeat": 0}),
        ("invalid-option", "http://{}", {"concurrency": 0}),
        ("invalid-option", "http://{}", {"formats": "v3"}),
        ("invalid-option", "http://{}", {"launch": "server {modle}"}),
        ("invalid-option", "http://{}", {"launch": "server 'open"}),
        ("invalid-option", "http://{}", {"launch": ""}),
        ("no-model-copy", "http://{}", {"launch": "server {model}"}),
    ],
)
def test_wrong_arguments_send_nothing(out, code, url, options):
    server = Behaviour()
    with running("http", server) as address, pytest.raises(FixturegenError) as caught:
        replay(out, url.format(address.removeprefix("http://")), **options)
    assert (caught.value.code, caught.value.exit_code) == (code, 2)
    assert SECRET not in str(caught.value) and not server.bodies


def test_a_case_that_no_encoding_of_the_server_carries_is_named(tmp_path):
    write_model(tmp_path / "zoo/pair")
    write_model(tmp_path / "gaps", np.full((1, 3), np.nan, np.float32))
    (tmp_path / "gaps/set").rename(tmp_path / "zoo/pair/gaps")
    build(tmp_path / "zoo", tmp_path / "out", "--format", "v2")
    report = against("http", tmp_path / "out", Behaviour(binary=False))
    assert report.ok and "no encoding of pair/gaps," in report.warnings[0]
