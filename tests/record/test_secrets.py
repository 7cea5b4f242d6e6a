"""What counts as a credential, and what must not."""

import base64
import hashlib
import json
import random
import shlex
import string

import pytest

from fixturegen.core import secrets

# Joined here, so that no scanner takes this file for a leak.
ISSUED = "hf_" + "Qm3xT8vLp2Zr7KcW1nYb5HdJ9sFg4A"
RANDOM = "u7Kq2ZxP9mVb4TnR8cLw3HdY"
DIGEST = hashlib.sha256(b"a picture").hexdigest()
PICTURE = base64.b64encode(random.Random(0).randbytes(30_000)).decode()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("text", ISSUED, True),
        ("apiKey", "swordfish", True),
        ("token", RANDOM, True),
        ("token", "internationalisation", False),
        ("token_ids", RANDOM, False),
        ("eos_token", "<|endoftext|>", False),
        ("authorization", "approved", False),
        ("api_key", "${API_KEY}", False),
        ("key", DIGEST, False),
        ("image", PICTURE, False),
        ("model", "sk-learn-random-forest-v2", False),
    ],
    ids=lambda value: str(value)[:12],
)
def test_data_is_judged_by_name_and_shape(name, value, expected):
    assert secrets.is_secret(value, name, data=True) == expected
    if not expected:
        assert not secrets.secrets_in_text(json.dumps({name: value}))


def test_urls():
    for url, shown in {
        f"https://me:pw@host/hooks/{RANDOM}/run?v=2&key=abc": "https://***@host/hooks/***/run?v=2&key=***",
        f"/{ISSUED}/predict/": "/***/predict/",
        f"/v3/{DIGEST}?{RANDOM}": "/v3/***?***",
    }.items():
        assert secrets.masked_url(url) == shown
    for url in (
        "http://host:80/auth/token/predict?api-version=2024-02-01&max_tokens=5",
        f"http://host/v2/models/{DIGEST}/versions/1/infer",
        "/Meta-Llama-3.1-8B-Instruct/MobileNetV3Small224/all-MiniLM-L6-v2/sentimentclassifier",
        "/ResNet50V2Int8Quantized/efficientnetb0fp16/20240101120000123",
    ):
        assert secrets.masked_url(url) == url


def test_most_random_tokens_in_a_path_are_found():
    draw = random.Random(0)
    for letters in (string.ascii_letters + string.digits, string.hexdigits[:16]):
        tokens = ["".join(draw.choices(letters, k=32)) for _ in range(500)]
        assert sum(map(secrets.is_secret, tokens)) >= 490


def test_commands():
    plain = f"serve --max-tokens 5 --tokenizer tokenizer.json --revision {DIGEST} --port {{port}}"
    for command, shown in {
        plain: plain,
        "env MY_TOKEN=abcd run --api-key 's3 cr3t' --db=pg://u:pw@h/d": (
            "env MY_TOKEN=*** run --api-key *** --db=pg://***@h/d"
        ),
        "docker run --env=PASSWORD=abcd -H 'X-Auth: efgh'": (
            "docker run --env=PASSWORD=*** -H 'X-Auth: ***'"
        ),
        "sh -c 'A=1 SECRET=abcd run --token efgh'": "sh -c 'A=1 SECRET=*** run --token ***'",
    }.items():
        found = secrets.secrets_in_command(words := shlex.split(command))
        assert [secrets.masked(word, found) for word in words] == shlex.split(shown)


def test_texts_and_headers():
    log = f'got Bearer {RANDOM}, {{"password": "hunter22"}} and {ISSUED}; sha256={DIGEST}'
    assert secrets.masked(log) == f'got Bearer ***, {{"password": "***"}} and ***; sha256={DIGEST}'
    headers = {"X-Language": "english", "X-Api-Key": "abc", "X-Other": RANDOM}
    assert secrets.secrets_in_headers(headers) == {"abc", RANDOM}


def test_files():
    vocabulary = {"password": 20786, "secret": 3595, "unk_token": "[UNK]", "sha": DIGEST}
    for name, content, expected in (
        ("credentials.json", b"{}", True),
        (".env.local", b"A=1", True),
        ("hf_token.txt", b"abcd\n", True),
        ("notes.md", f"log in with {ISSUED}".encode("utf-16"), True),
        ("README.md", b"log in with hf_" + b"x" * 30, False),
        ("tokenizer.json", json.dumps(vocabulary).encode(), False),
        ("tokens.txt", b"password 1\ntoken 2\n", False),
        ("db.json", b'{"user": "", "password": "correct-horse-battery"}', True),
        ("db.yaml", b"db:\r\n  password: correct horse battery  # mine\r\n", True),
        ("run.sh", b"export DB_PASSWORD=swordfish", True),
        ("client.py", b"connect(api_key='swordfish')", True),
        ("handler.py", b"password = arguments.password\napi_key: str = ''", False),
        (
            "db.yaml",
            b"password: ${PASSWORD}\napi_key: null\nauth: required\npasswd:\n  x: 1",
            False,
        ),
        ("vocab.yml", b"password: 20786\n", False),
        ("README.md", b'api_key="YOUR_API_KEY"', False),
        ("model.sha256", DIGEST.encode(), False),
    ):
        assert secrets.is_secret_file(name, content) == expected, name
