"""Host names, client certificates, credentials in a URL, and limits on sizes."""

import base64
import codecs
import socket
import subprocess
import threading
from contextlib import suppress

import numpy as np
import pytest

from fixturegen import FixturegenError, replay
from tests.replay.support import SECRET, against, built, codes
from tests.support.cli import reported
from tests.support.wrong_servers import Behaviour, running, self_signed

secure = pytest.mark.parametrize("scheme", ["https", "grpcs"])
NAME = "pair.models.example"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return built(tmp_path_factory, x=np.ones((100, 3), np.float32))


@secure
def test_a_client_certificate_is_shown(out, scheme, tmp_path):
    own, client, other = (self_signed(tmp_path / f"{name}.pem") for name in "abc")
    key, both = client.with_suffix(".key"), tmp_path / "both.pem"
    both.write_bytes(codecs.BOM_UTF8 + client.read_bytes() + key.read_bytes())
    with running(scheme, Behaviour(), own, client_ca=client) as url:
        flags = "--ca-file", own, "--cert-file", client, "--key-file", key
        assert set(reported("replay", out, url, *flags).counts) == {"passed"}
        assert replay(out, url, ca_file=own, cert_file=both).ok
        for shown in ({}, {"cert_file": other, "key_file": other.with_suffix(".key")}):
            report = replay(out, url, ca_file=own, **shown)
            assert not report.ok and "--cert-file" in str(report.error or report.results[0].message)


def test_record_does_not_wait_for_a_certificate_to_become_trusted(tmp_path):
    with running("https", Behaviour(), self_signed(tmp_path / "a.pem")) as url:
        run = reported("record", url, tmp_path / "out", "--wait", "86400", expect=3)
    assert "[tls-failed]" in run.stderr


def test_a_404_points_to_a_path_in_the_url(out):
    with running("http", Behaviour(over_http=lambda h: h.answer(404, b"no route"))) as url:
        at_root, at_route = (replay(out, url + path).results[0] for path in ("", "/predict"))
    assert "The URL's path, /predict, goes before" in at_route.message
    assert at_root.code == "request-refused" and "URL's path" not in at_root.message


def test_a_key_that_cannot_serve_is_refused_at_once(out, tmp_path):
    client, other, locked = self_signed(tmp_path / "a.pem"), tmp_path / "b.pem", tmp_path / "locked"
    lock = ["openssl", "pkey", "-aes128", "-passout", "pass:word", "-in"]
    subprocess.run([*lock, client.with_suffix(".key"), "-out", locked], check=True)
    keys = {self_signed(other).with_suffix(".key"): "its own key", locked: "has a password"}
    with running("https", Behaviour(), client) as url:
        for key, words in keys.items():
            with pytest.raises(FixturegenError, match=words):
                replay(out, url, cert_file=client, key_file=key)


@secure
def test_the_authority_is_the_name_that_the_certificate_must_have(out, scheme, tmp_path):
    own, server = self_signed(tmp_path / "a.pem", f"DNS:{NAME}"), Behaviour()
    with running(scheme, server, own) as url:
        run = reported("replay", out, url, "--ca-file", own, "--authority", f"{NAME}:443")
        assert set(run.counts) == {"passed"}
        for name in (None, "other.example"):
            assert replay(out, url, ca_file=own, authority=name).error.code == "tls-failed"
    assert scheme == "grpcs" or {headers["host"] for headers in server.headers} == {f"{NAME}:443"}


def test_the_authority_is_sent_over_plain_grpc(out):
    """grpcio's servers do not tell it, so the bytes are read. Its HPACK leaves them plain."""
    heard = bytearray()
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def listen():
            with listener.accept()[0] as caller, suppress(OSError):
                caller.sendall(bytes([0, 0, 0, 4, 0, 0, 0, 0, 0]))  # an empty SETTINGS frame
                while NAME.encode() not in heard and (part := caller.recv(4096)):
                    heard.extend(part)
            listener.close()

        threading.Thread(target=listen, daemon=True).start()
        replay(out, f"grpc://127.0.0.1:{listener.getsockname()[1]}", authority=NAME, timeout=1)
    assert NAME.encode() in heard


def test_credentials_in_a_url_are_sent_and_never_reported(out, tmp_path):
    password, cookie = "pä ss/w0rd", "c00kie-value"
    basic = base64.b64encode(f"me:{password}".encode()).decode()
    server = Behaviour(
        over_http=lambda h: h.answer(403, f"{h.path} {h.headers} {password} {cookie}".encode())
    )
    files = "--junit", tmp_path / "r.xml", "--html", tmp_path / "r.html"
    with running("http", server) as url:
        url = url.replace("//", "//me:p%C3%A4%20ss%2Fw0rd@") + f"/api?key={SECRET}"
        header = f"Cookie: id={cookie}; theme=dark"
        run = reported("replay", out, url, "-v", "--header", header, *files, expect=1)
    assert {headers["authorization"] for headers in server.headers} == {f"Basic {basic}"}
    assert f"/api/v2/models/pair/infer?key={SECRET}" in server.paths
    written = run.said + str(run.report) + "".join(f.read_text("utf-8") for f in files[1::2])
    assert not [secret for secret in (SECRET, "w0rd", basic, cookie) if secret in written]
    assert "//***@127.0.0.1" in run.stdout and "/api?key=***" in run.stdout


@pytest.mark.parametrize(("way", "side"), [("receive", "on requests"), ("send", "on the replies")])
def test_a_grpc_limit_is_named_with_its_side(out, way, side):
    option = f"grpc.max_{way}_message_length"
    report = against("grpc", out, Behaviour(limits={option: 1000}))
    assert codes(report) == ["request-refused"] * 2
    assert all(f"the server's, {side}" in r.message and option in r.message for r in report.results)


def test_an_http_limit_is_named_with_the_size(out):
    report = against("http", out, Behaviour(over_http=lambda h: h.answer(413)), formats="ort")
    size, message = (out / "pair/set/request.pb").stat().st_size, report.results[0].message
    assert f"This one has {size:,} bytes" in message and "client_max_body_size" in message
