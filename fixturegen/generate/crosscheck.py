"""Runs a verified case on other engines, and says how far each is from its outputs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fixturegen.core.case import TensorCase
from fixturegen.core.outcome import Outcome
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.core.tolerance import Mismatch, Tolerance
from fixturegen.model.engine import EngineError
from fixturegen.model.isolated import Isolated
from fixturegen.model.onnx_model import Model
from fixturegen.tensors.arrays import to_array, widened
from fixturegen.tensors.compare import compare, compare_all
from fixturegen.tensors.rows import in_order_of

_REMEDY = (
    "If the difference is harmless, add a [[tolerance]] rule; if not, avoid that engine for it"
)


class CrossCheck:
    """One model on several engines. Each loads it once, for its first case."""

    def __init__(self, model: Model, engines: Sequence[str]) -> None:
        self._engines = {name: Isolated(name, model) for name in engines}

    def check(self, case: TensorCase, labels_output: str | None, outcome: Outcome) -> Outcome:
        """The outcome with each engine's verdict. One that differs makes it a failure."""
        verdicts: dict[str, dict[str, Any]] = {}
        notes, warnings, problems = [], [], []
        mismatches: tuple[Mismatch, ...] = ()
        for name, engine in self._engines.items():
            try:
                actual = engine.run(case.sample, list(case.answer))
            except EngineError as error:
                verdicts[name] = _verdict("cannot-run", str(error))
                warnings.append(f"{name} cannot run this model: {error}")
                continue
            found = compare_all(case.answer, actual, case.tolerance, case.sample)
            verdicts[name] = verdict = _verdict(
                "differs" if found else "agrees",
                "\n".join(mismatch.message for mismatch in found),
                _largest_difference(case, actual),
                _top1(case.answer[labels_output], actual[labels_output])
                if labels_output is not None and labels_output in case.answer
                else None,
            )
            notes.append(_note(name, verdict))
            problems += [f"{name} differs: {mismatch.message}" for mismatch in found]
            mismatches += found
        outcome = replace(
            outcome,
            details={**outcome.details, "cross_check": verdicts},
            notes=(*outcome.notes, *notes),
            warnings=(*outcome.warnings, *warnings),
        )
        if not problems:
            return outcome
        message = "\n".join([*problems, _REMEDY])
        return replace(
            outcome, status="failed", code="engine-differs", message=message, mismatches=mismatches
        )


def _verdict(
    status: str, message: str, largest: float | None = None, top1: float | None = None
) -> dict[str, Any]:
    return {
        "status": status,
        "message": message,
        "largest_difference": largest,
        "top1_agreement": top1,
    }


def _note(engine: str, verdict: Mapping[str, Any]) -> str:
    parts = [f"{engine} {verdict['status']}"]
    if (largest := verdict["largest_difference"]) is not None:
        parts.append(f"largest difference {largest:.2g}")
    if (top1 := verdict["top1_agreement"]) is not None:
        parts.append(f"top-1 agreement {top1:.1%}")
    return ", ".join(parts)


def _largest_difference(case: TensorCase, actual: Tensors) -> float | None:
    """None where no finite number can say it, or where no values are compared."""
    gaps = []
    for name, want in case.answer.items():
        got, limit = actual[name], case.tolerance[name]
        if limit.compare != "values":
            continue
        if (got.type, got.shape) != (want.type, want.shape):
            return None
        if limit.any_row_order and want.shape and want.size:
            got = in_order_of(want, got, limit)
        inexact = compare(name, want, got, Tolerance())
        gaps.append(inexact.largest if inexact else 0.0)
    return max(gaps) if gaps and math.isfinite(max(gaps)) else None


def _top1(expected: Tensor, actual: Tensor) -> float | None:
    """The share of rows whose best class is the same."""
    if (actual.type, actual.shape) != (expected.type, expected.shape) or not expected.size:
        return None
    want, got = to_array(expected), to_array(actual)
    if expected.type.kind != "string":
        # Some classifiers end in [batch, classes, 1, 1].
        classes = next((size for size in reversed(expected.shape) if size > 1), 1)
        want, got = (widened(v, expected.type).reshape(-1, classes).argmax(1) for v in (want, got))
    return float(np.mean(want == got))
