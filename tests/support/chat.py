"""A language model of two tables over bytes, and an OpenAI server for it that shares no code."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnx
from onnx import numpy_helper, parser

END, STATES = 256, 211
_CHANCE = np.random.default_rng(3)
BY_SUM = _CHANCE.normal(0, 6, (STATES, END + 1)).astype("f")
BY_LAST = np.full((END + 1, END + 1), -200, "f")
BY_LAST[:, [*b"abcdefghijklmnop \xc3", END]] = 0
BY_LAST[0xC3] = np.where(np.arange(END + 1) == 0xA9, 0, -200)  # the two make an "é"
BY_LAST[[*b">:"], END] = -200
_TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
_GRAPH = """<ir_version: 9, opset_import: ["" : 17]>
lm (int64[B, T] input_ids, float[B, 1, P, 1] "past_key_values.0.key")
    => (float[B, 1, 257] logits, float[B, 1, Q, 1] "present.0.key")
<int64[2] outer = {1, 3}, int64[1] one = {1}, int64[1] last = {-1}, int64 states = {211}> {
    wide = Unsqueeze(input_ids, outer)
    new = Cast<to = 1>(wide)
    "present.0.key" = Concat<axis = 2>("past_key_values.0.key", new)
    whole = Cast<to = 7>("present.0.key")
    flat = Squeeze(whole, outer)
    total = ReduceSum(flat, one)
    state = Mod(total, states)
    latest = Gather<axis = 1>(input_ids, last)
    first = Gather(by_sum, state)
    second = Gather(by_last, latest)
    logits = Add(first, second)
}"""


def write_model(folder, template=True):
    folder.mkdir(parents=True)
    model = parser.parse_model(_GRAPH)
    tables = {"by_sum": BY_SUM, "by_last": BY_LAST}
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in tables.items())
    onnx.save(model, folder / "model.onnx")
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(END)} | {"</s>": END}
    files = {
        "config.json": {"architectures": ["ToyForCausalLM"], "max_position_embeddings": 1024},
        "generation_config.json": {"eos_token_id": [END]},
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"},
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [],
            "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": True},
            "decoder": {"type": "ByteFallback"},
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    if template:
        (folder / "chat_template.jinja").write_text(_TEMPLATE)
    return folder


def complete(body, form="<{}>", kept=None, noise=0.0, stops=True, most=None, edit=str):
    """The text, why it ended, the prompt's size, and the ranked choices in each place."""
    turns = (f"{form.format(m['role'])}{m['content']}\n" for m in body.get("messages", ()))
    prompt = edit(body.get("prompt") or "".join(turns) + form.format("assistant"))
    ids, made, ranked = list(prompt.encode())[-(kept or 10**6) :], b"", []
    for _ in range(min(body["max_tokens"], most or 10**6)):
        said = [*ids, *made]
        logits = BY_SUM[sum(said) % STATES] + BY_LAST[said[-1]]
        logits = logits + noise * np.sin(np.arange(END + 1) + len(said))
        logprobs = logits - np.logaddexp.reduce(logits)
        ranked.append([(int(token), float(logprobs[token])) for token in np.argsort(-logits)[:5]])
        if (token := ranked[-1][0][0]) == END:
            return made.decode(), "stop", len(ids), ranked
        text = (made := made + bytes([token])).decode(errors="ignore")
        if hits := [text.index(stop) for stop in body.get("stop", ()) if stops and stop in text]:
            return text[: min(hits)], "stop", len(ids), ranked
    return made.decode(errors="ignore"), "length", len(ids), ranked


def _entry(token, logprob):
    return {"token": "", "bytes": [token] * (token != END), "logprob": logprob}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, document):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def do_GET(self):
        self.reply(200 if self.path == "/v1/models" else 404, {"data": [{"id": "served"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        own, chat = self.server, self.path == "/v1/chat/completions"
        own.asked.append(body)
        if not self.path.endswith("completions"):
            return self.reply(404, {})
        if not body.get("messages" if chat else "prompt") or (own.bare and "top_k" in body):
            return self.reply(400, {"error": {"message": "unknown or missing field"}})
        text, reason, size, ranked = complete(own.swap(body), **own.settings)
        if body.get("stream"):
            return self.stream(chat, text, reason)
        choice = {"message": {"content": text}} if chat else {"text": text}
        if body.get("logprobs"):
            places = [_entry(*r[0]) | {"top_logprobs": [_entry(*e) for e in r]} for r in ranked]
            choice["logprobs"] = {"content": places}
        usage = {} if own.bare else {"usage": {"prompt_tokens": size}}
        return self.reply(200, {"choices": [choice | {"finish_reason": reason}], **usage})

    def stream(self, chat, text, reason):
        def chunk(piece, why=None):
            said = {"delta": {"content": piece}} if chat else {"text": piece}
            return json.dumps({"choices": [said | {"finish_reason": why}]})

        self.send_response(200)
        self.end_headers()
        with suppress(OSError):
            for event in self.server.events([*map(chunk, text), chunk("", reason), "[DONE]"]):
                self.wfile.write(f": ping\r\ndata:{event}\r\n\r\n".encode())


@contextmanager
def chat_server(events=list, bare=False, swap=lambda body: body, **settings):
    """A `bare` one refuses fields that OpenAI lacks, and counts no tokens."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        vars(server).update(events=events, bare=bare, swap=swap, settings=settings, asked=[])
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def endless(events):
    while True:
        yield events[0]
        time.sleep(0.05)
