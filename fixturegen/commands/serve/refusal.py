"""Why a request gets no answer, in terms that both transports can send."""

import logging

from fixturegen.core.errors import FixturegenError

log = logging.getLogger("fixturegen.serve")
_TEXT_BYTES = 2000  # percent-encoded, this still fits gRPC's 8 KiB of trailers


class Refusal(Exception):
    """`status` is HTTP's."""

    def __init__(self, status: int, code: str, problem: str, remedy: str = "") -> None:
        text = f"[{code}] {problem}" + (f". {remedy}" if remedy else "")
        cut = text.encode("utf-8", "backslashreplace")[:_TEXT_BYTES]
        super().__init__(cut.decode("utf-8", "ignore"))
        self.status = status


def invalid(problem: str, remedy: str = "") -> Refusal:
    return Refusal(400, "invalid-request", problem, remedy)


def refusal_for(error: Exception) -> Refusal:
    """Whatever one request raises, the server answers it and goes on."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, FixturegenError):
        return Refusal(500, error.code, error.problem, error.remedy)
    log.info("a request failed", exc_info=error)
    remedy = "Serve with -v, and report the traceback"
    return Refusal(500, "internal-error", f"{type(error).__name__}: {error}", remedy)
