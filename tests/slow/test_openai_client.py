"""OpenAI's own client before `fixturegen serve`."""

import json

from tests.slow.environments import call, venv
from tests.support.chat import complete, write_model
from tests.support.cli import fixturegen
from tests.support.servers import serving

_CLIENT = """
import json, sys, openai
client = openai.OpenAI(base_url=sys.argv[1], api_key="none")
asked = {"model": "toy", **json.loads(sys.argv[2])}
whole = client.chat.completions.create(**asked).choices[0]
with client.chat.completions.stream(**asked) as stream:
    joined = "".join(event.delta for event in stream if event.type == "content.delta")
print(json.dumps([whole.message.content, whole.finish_reason, joined]))
"""


def test_the_client_gets_whole_and_streamed_answers(tmp_path):
    fixturegen("build", write_model(tmp_path / "toy"), tmp_path / "out")
    stored = json.loads((tmp_path / "out/toy/stop_string/request.json").read_text("utf-8"))
    asked = {key: stored[key] for key in ("messages", "max_tokens", "stop")}
    with serving(tmp_path / "out") as server:
        said = call(venv("openai", "openai"), "-c", _CLIENT, f"{server.http}/v1", json.dumps(asked))
    text, reason, *_ = complete(asked)
    assert text and json.loads(said) == [text, reason, text]
