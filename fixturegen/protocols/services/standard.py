"""The APIs that many servers share, in the order in which they are tried."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pybase64

from fixturegen.core.sample import Answer, Service
from fixturegen.protocols.services.base import Api, ServiceProtocol
from fixturegen.protocols.services.chat import CHAT
from fixturegen.protocols.services.templates import CELL


def _numbers(answer: Answer) -> list[float]:
    """With the digits that a float32 needs, and no more."""
    return [float(text) for text in np.frombuffer(answer.numbers, "<f4").astype(str)]


def _vectors(answers: Sequence[Answer], request: Any = None) -> Any:
    return list(map(_numbers, answers))


def _openai_vectors(answers: Sequence[Answer], request: Any) -> Any:
    packed = request.get("encoding_format") == "base64"
    vectors = (pybase64.b64encode_as_string(a.numbers) if packed else _numbers(a) for a in answers)
    data = [
        {"object": "embedding", "index": at, "embedding": one} for at, one in enumerate(vectors)
    ]
    return {"object": "list", "model": request.get("model"), "data": data}


def _ranked(answers: Sequence[Answer], key: str, count: Any = None) -> list[dict[str, Any]]:
    results = [{"index": at, key: _numbers(answer)[0]} for at, answer in enumerate(answers)]
    return sorted(results, key=lambda each: -each[key])[: count if isinstance(count, int) else None]


def _labels(answer: Answer, count: int | None = None) -> list[dict[str, Any]]:
    pairs = sorted(zip(answer.labels, _numbers(answer), strict=True), key=lambda pair: -pair[1])
    return [{"label": label, "score": score} for label, score in pairs[:count]]


def _all_labels(answers: Sequence[Answer], request: Any) -> Any:
    return list(map(_labels, answers))


def _prediction(answer: Answer) -> Any:
    numbers = _numbers(answer)
    if not answer.labels:
        return numbers if len(numbers) > 1 else numbers[0]
    return {"label": answer.top, "probabilities": dict(zip(answer.labels, numbers, strict=True))}


def _best_labels(answers: Sequence[Answer], request: Any) -> Any:
    best = [_labels(answer, 5) for answer in answers]
    return best if isinstance(request["inputs"], list) else best[0]


OPENAI = ServiceProtocol(
    "openai",
    Api(
        "embed",
        "text",
        ("/v1/embeddings", "/embeddings"),
        {"model": "$model", "input": "$texts"},
        _openai_vectors,
        variants={"base64": {"encoding_format": "base64"}},
    ),
)
COHERE = ServiceProtocol(
    "cohere",
    Api(
        "rerank",
        "pair",
        ("/v1/rerank", "/v2/rerank", "/rerank"),
        {"model": "$model", "query": "$query", "documents": "$documents"},
        lambda answers, asked: {"results": _ranked(answers, "relevance_score", asked.get("top_n"))},
        best_first=True,
    ),
)
HUGGING_FACE = ServiceProtocol(
    "huggingface",
    Api("classify", "text", ("/",), {"inputs": "$texts"}, _all_labels),
    Api(
        "classify",
        "picture",
        ("/",),
        {"inputs": "$base64"},
        _best_labels,
        batch={"inputs": ["$base64"]},
    ),
)
TEI = ServiceProtocol(
    "tei",
    Api("embed", "text", ("/embed",), {"inputs": "$texts"}, _vectors),
    Api(
        "rerank",
        "pair",
        ("/rerank",),
        {"query": "$query", "texts": "$documents"},
        lambda answers, _: _ranked(answers, "score"),
        best_first=True,
    ),
    # A list of two texts would be one pair.
    Api("classify", "text", ("/predict",), {"inputs": [["$text"]]}, _all_labels),
)
OLLAMA = ServiceProtocol(
    "ollama",
    Api(
        "embed",
        "text",
        ("/api/embed",),
        {"model": "$model", "input": "$texts"},
        lambda answers, asked: {"model": asked.get("model"), "embeddings": _vectors(answers)},
    ),
)
MLFLOW = ServiceProtocol(
    "mlflow",
    Api(
        "predict",
        "row",
        ("/invocations",),
        {"dataframe_records": "$rows"},
        lambda answers, _: {"predictions": list(map(_prediction, answers))},
        # Its ONNX flavour hands a data frame's columns on flat, where a graph wants matrices.
        fallback=lambda service: {"inputs": {name: [[CELL + name]] for name in service.columns}},
        casts=True,
    ),
)
OWN = ServiceProtocol("own")
"""A team's own route, as its OpenAPI document or an [[endpoint]] rule describes it."""

PROTOCOLS = {
    each.name: each for each in (OPENAI, CHAT, COHERE, HUGGING_FACE, TEI, OLLAMA, MLFLOW, OWN)
}


def apis_for(service: Service) -> list[tuple[ServiceProtocol, Api]]:
    """The first is the one whose files a build stores."""
    return [(each, api) for each in PROTOCOLS.values() for api in each.apis_for(service)]
