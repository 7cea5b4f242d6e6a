"""A build's outcome for a case that has a fixture."""

from msgspec import to_builtins

from fixturegen.core.outcome import Outcome, Status
from fixturegen.core.tolerance import Tolerance
from fixturegen.store.manifest import CaseRecord


def success(
    case_id: str, status: Status, record: CaseRecord, warnings: tuple[str, ...] = ()
) -> Outcome:
    """`warnings` are those of the record in full, which only the run that built it has."""
    details: dict[str, object] = {"verified_by": record.verified_by}
    if record.purpose:
        details["purpose"] = record.purpose
    notes = [
        f'"{name}" is compared by {_basis(tolerance)}, as it may differ between runs'
        for name, tolerance in record.tolerance.items()
        if tolerance.compare != "values"
    ]
    if record.top_classes:
        details["top_classes"] = to_builtins(record.top_classes)
        best = ", ".join(f"{top.label} ({top.score:.3g})" for top in record.top_classes[:3])
        notes.append(f"top classes: {best}")
    warnings = warnings or tuple(record.warnings)
    return Outcome(case_id, status, warnings=warnings, details=details, notes=tuple(notes))


def _basis(limit: Tolerance) -> str:
    own = limit.compare
    return f"type, {own} and statistics" if limit.statistics else f"type and {own} only"
