"""Times a model on its own inputs."""

import math
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from fixturegen.config.lookup import Config
from fixturegen.convert.samples import sample_cases
from fixturegen.convert.worker import Worker, find_one
from fixturegen.core import limits
from fixturegen.core.case import Case, TensorCase
from fixturegen.core.errors import Fault, UsageError
from fixturegen.core.outcome import Outcome, Report, failure
from fixturegen.core.signature import Signature
from fixturegen.core.tensor import Tensors
from fixturegen.model.engine import EngineError, require_installed
from fixturegen.model.isolated import Isolated, stop_all
from fixturegen.model.onnx_model import open_model
from fixturegen.report.console import Console
from fixturegen.tensors.arrays import take_rows
from fixturegen.tensors.spans import detached
from fixturegen.zoo.found import ZooModel

_COLUMNS = {
    "mean ms": "mean_ms",
    "p50 ms": "p50_ms",
    "p99 ms": "p99_ms",
    "samples/s": "samples_per_second",
}


def bench(
    path: str,
    *,
    engines: Sequence[str],
    batches: Sequence[int],
    warmup: int,
    runs: int,
    timeout: float,
    config: str | None,
    allow_library: bool,
    console: Console,
) -> Report:
    require_installed(engines)
    found, rules = find_one(path, config, allow_library)
    with closing(Worker(__name__, timeout)) as worker:
        case_name, case = worker.call(found.path, _first_case, found, rules)
    with open_model(found, rules) as opened:
        model, graph = opened.for_case(case_name), opened.graph
    own, batched = _batch_axis(graph.signature, case)
    sizes, engines = list(dict.fromkeys(batches or [own])), list(dict.fromkeys(engines))
    for size in sizes:
        _require_batch(graph.path, case.sample, batched, own, size)
    console.start(len(engines) * len(sizes))
    results = []
    for name in engines:
        engine = Isolated(name, model, timeout)
        for size in sizes:
            result_id = f"{name}/batch_{size}"
            # The case's own samples, as made-up values can take other paths through a model.
            inputs = take_rows(case.sample, dict.fromkeys(batched, 0), np.arange(size) % own)
            try:
                seconds = engine.time(inputs, list(case.answer), warmup + runs)[warmup:]
                results.append(_timed(result_id, name, size, inputs, seconds))
            except EngineError as error:
                problem = f"{name} cannot run {graph.path} at batch size {size}: {error}"
                fault = Fault("cannot-run", problem, "Try another --engine, --batch or --timeout")
                results.append(failure(result_id, fault))
            console.step(result_id)
        stop_all()  # an idle engine's threads may spin, and would slow the next one
    return Report(tuple(results))


def _first_case(found: ZooModel, config: Config) -> tuple[str, TensorCase]:
    with open_model(found, config) as model:
        name, case = next(sample_cases(model))
        return name, Case(detached(case.sample), detached(case.answer))


def _batch_axis(signature: Signature, case: TensorCase) -> tuple[int, list[str]]:
    """The case's batch size, and the inputs whose first axis is free to carry another."""
    shapes = {port.name: case.sample[port.name].shape for port in signature.inputs}
    free = [
        port.name
        for port in signature.inputs
        if shapes[port.name] and shapes[port.name][0]
        if not (port.shape and isinstance(port.shape[0], int))
    ]
    if not free:  # a fixed vector is one sample, not a batch of numbers
        return next((shape[0] for shape in shapes.values() if len(shape) > 1), 1), []
    size = shapes[free[0]][0]
    return size, [name for name in free if shapes[name][0] == size]


def _require_batch(path: str, inputs: Tensors, batched: list[str], own: int, size: int) -> None:
    if size == own:
        return
    if not batched:
        problem = f"no input of {path} has a dynamic first axis, so its batch size is {own}"
        raise UsageError("fixed-batch", problem, "Leave out --batch")
    held = sum(len(inputs[n].data) + sum(len(s) + 8 for s in inputs[n].strings) for n in batched)
    if (needed := math.ceil(held / own) * size) > limits.SYNTHETIC_BYTES or size > 2**31:
        problem = (
            f"a batch of {size:,} would have {needed:,} bytes; "
            f"the limit is {limits.SYNTHETIC_BYTES:,}"
        )
        raise UsageError("too-large", problem, "Lower --batch")


def _timed(
    result_id: str, engine: str, size: int, inputs: Tensors, seconds: list[float]
) -> Outcome:
    mean = float(np.mean(seconds))
    details = {
        "engine": engine,
        "batch": size,
        "inputs": {name: str(tensor) for name, tensor in inputs.items()},
        "runs": len(seconds),
        "mean_ms": mean * 1000,
        "p50_ms": float(np.percentile(seconds, 50)) * 1000,
        "p99_ms": float(np.percentile(seconds, 99)) * 1000,
        "samples_per_second": size / mean,
    }
    return Outcome(result_id, "passed", details=details)


def table(report: Report) -> list[str]:
    rows = [
        [found["engine"], str(found["batch"])]
        + [f"{found[key]:.{3 if key.endswith('_ms') else 1}f}" for key in _COLUMNS.values()]
        for outcome in report.results
        if (found := outcome.details)
    ]
    rows = [["engine", "batch", *_COLUMNS], *rows] if rows else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    ]
