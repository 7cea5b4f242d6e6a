"""What it means when a server does not answer a good request."""

import re

from fixturegen.core.errors import Fault
from fixturegen.transport.base import GATEWAY_ERRORS, Reply

_CREDENTIALS = (401, 403, 407, 511, "UNAUTHENTICATED", "PERMISSION_DENIED")
_REDIRECTS = (301, 302, 303, 307, 308)
_NO_ROUTE = (404, 405, 501, "NOT_FOUND", "UNIMPLEMENTED")
_ABOUT_SIZE = re.compile("larger than max|too large|max-input-size|exceeds maximum size", re.I)
_ABOUT_ROWS = re.compile("batch|rows", re.I)
_AT_MOST = re.compile(r"(?:<=|at most|max|limit|exceed|more than|up to)\D{0,30}(\d{1,6})", re.I)
_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<[a-z!?]", re.I)


class Blocked(Fault):
    """The request did not get to the model, so this says nothing about the model."""


def refusal_fault(reply: Reply, sent_bytes: int) -> Fault:
    if reply.status in GATEWAY_ERRORS:
        return unavailable_fault(reply)
    problem = f"the server refused a good request: {reply.refusal}"
    if is_about_size(reply):
        side, remedy = _size_limit(reply, sent_bytes)
        return Fault("request-refused", f"{problem}\n{side}", remedy)
    if way_in := _gatekeeper(reply):
        return Blocked("request-refused", problem, way_in)
    remedy = "See the server's log. For a known limit of the server, add an [[xfail]] rule"
    return Fault("request-refused", problem, remedy)


def wants_credentials(reply: Reply) -> bool:
    return reply.status in _CREDENTIALS


def is_stated_limit(reply: Reply) -> bool:
    """Whether the server refuses a request as more than it takes, and does not just fail on it."""
    clear = reply.status in (
        *range(400, 500),
        "INVALID_ARGUMENT",
        "OUT_OF_RANGE",
        "FAILED_PRECONDITION",
    )
    return is_about_size(reply) or (clear and not _gatekeeper(reply))


def stated_rows(reply: Reply) -> int | None:
    """The most rows that a refusal says a batch may have, as in "batch-size must be <= 8"."""
    said = reply.refusal or ""
    limit = is_stated_limit(reply) and _ABOUT_ROWS.search(said) and _AT_MOST.search(said)
    return int(limit[1]) if limit else None


def lacks_fixture(reply: Reply) -> bool:
    """Whether `fixturegen serve` has no answer stored, which says nothing about a limit."""
    return "[no-fixture] " in (reply.refusal or "")


def unavailable_fault(reply: Reply) -> Blocked:
    remedy = "See the server's log, or give it time with --wait"
    return Blocked("unavailable", f"the server is unavailable: {reply.refusal}", remedy)


def is_unavailable(reply: Reply) -> bool:
    """Whether it comes from a gateway without a backend, or from a rate limiter."""
    statuses = (*GATEWAY_ERRORS, 429, "UNAVAILABLE", "RESOURCE_EXHAUSTED")
    return reply.status in statuses and not is_about_size(reply)


def is_about_size(reply: Reply) -> bool:
    worded = reply.status in (400, "RESOURCE_EXHAUSTED") and _ABOUT_SIZE.search(reply.refusal or "")
    return reply.status == 413 or bool(worded)


def web_page_fault(reply: Reply) -> Blocked | None:
    """For a reply that is not what was asked for. A sign-in page comes with 200 or a redirect."""
    # Some frameworks label every reply text/html, so the label alone is not enough.
    labelled = "html" in reply.headers.get("content-type", "") and reply.body[:1] not in b"{["
    if reply.status not in _REDIRECTS and not labelled and not _PAGE.match(reply.body):
        return None
    problem = "the reply is a web page, such as a sign-in page, or a redirect to one"
    return Blocked("invalid-reply", problem, "Check the URL, and give credentials with --header")


def _gatekeeper(reply: Reply) -> str | None:
    if reply.status in _CREDENTIALS:
        return "Give credentials with --header, or a client certificate with --cert-file"
    if reply.status in _NO_ROUTE:
        return "Check that the server speaks this protocol, and has the model under this name"
    if reply.status in _REDIRECTS:
        return "Redirects are not followed: give the final URL, and credentials with --header"
    if reply.status in (429, "RESOURCE_EXHAUSTED"):
        return "The server stays over a rate limit or quota. Raise that, or wait with --timeout"
    # Triton says UNAVAILABLE of a model that it has not loaded. Gateways say it for 429 and 503.
    if reply.status == "UNAVAILABLE" and "model" not in (reply.refusal or "").lower():
        return "See the log of the server and its gateway, or give it time with --wait"
    return None


def _size_limit(reply: Reply, sent_bytes: int) -> tuple[str, str]:
    """Whose limit it was, and how to raise it."""
    said = reply.refusal or ""
    side = f"The limit is the server's, on requests. This one has {sent_bytes:,} bytes"
    if isinstance(reply.status, int):
        known = "client_max_body_size in nginx or --http-max-input-size in Triton"
        return side, f"Raise the limit on bodies of the server or its proxy, such as {known}"
    way, sizes = "receive", re.search(r"\((\d+) vs\. \d+\)", said)
    if re.search("sen[dt]", said, re.I):
        way, side = "send", "The limit is the server's, on the replies that it sends"
    elif sizes and int(sizes[1]) > sent_bytes + 1024:  # a gateway may add a little to a request
        side = f"The limit is a gateway's, on replies. The request has only {sent_bytes:,} bytes"
    return side, (
        f"Raise the channel option grpc.max_{way}_message_length there: "
        f"--grpc_max_{way}_message_length in KServe, grpc_max_message_length in MLServer"
    )
