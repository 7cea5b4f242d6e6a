"""A JSON server on 127.0.0.1, whose behaviour is one function."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic


@dataclass
class Call:
    path: str
    headers: dict
    body: object
    """None unless it is sent as JSON."""
    data: bytes = b""
    at: float = field(default_factory=monotonic)


@dataclass
class JsonServer:
    answer: object
    """From a Call to a document, to bytes, or to a status and one of those."""
    url: str = ""
    calls: list = field(default_factory=list)


@contextmanager
def json_server(answer):
    state = JsonServer(answer)

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self):
            data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            sent = json.loads(data) if "json" in self.headers.get("Content-Type", "") else None
            state.calls.append(call := Call(self.path, self.headers, sent, data))
            reply = state.answer(call)
            status, reply = reply if isinstance(reply, tuple) else (200, reply)
            body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *arguments: None  # a client that is killed hangs up
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield state
        finally:
            server.shutdown()


def lines_file(path, bodies):
    path.write_text("".join(f"{json.dumps(body)}\n" for body in bodies), "utf-8")
    return path


def requests_passed(run):
    """How many stored requests passed in a replay, leaving out its other rounds."""
    return sum(status == "passed" for name, status in run.statuses.items() if "/request." in name)
