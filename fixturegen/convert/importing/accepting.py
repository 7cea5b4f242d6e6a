"""Turns what an exporter left into a checked model folder. It runs in a child process."""

import json
from collections.abc import Mapping
from pathlib import Path

from fixturegen.convert.folder import write_cases
from fixturegen.convert.graphs import opset_of
from fixturegen.convert.importing import finishing
from fixturegen.convert.importing.checking import Check, named_case
from fixturegen.convert.importing.exporter import Exported
from fixturegen.convert.importing.judging import ImportRules
from fixturegen.core.outcome import Outcome
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import default_tolerance


def accept(folder: Path, dest: str, exported: Exported, rules: ImportRules) -> Outcome:
    title = exported.framework.title
    model = finishing.load(exported.model_file)
    finishing.tidy(model, exported.renamed)
    model = finishing.at_opset(model, exported.opset)
    cases = [named_case(model.graph, answer) for answer in exported.cases.values()]
    graph = finishing.save(model, exported.axes, cases, str(folder / "model.onnx"))
    opset, signature = opset_of(model), graph.signature
    del model

    warnings = [*rules.idle([*exported.cases, *exported.probes], list(cases[0].answer))]
    check = Check(graph, title, rules, str(folder.parent))
    for (name, answer), case in zip(exported.cases.items(), cases, strict=True):
        check.recorded(name, case, answer.feed.varies)
    for name, answer in exported.probes.items():
        if answer.file.exists():
            check.probe(name, named_case(graph.model.graph, answer), answer.feed.varies)
    warnings += [
        f'the export does not use input "{name}", so it is left out'
        for name in exported.axes
        if name not in cases[0].sample
    ]
    warnings += check.doubts(cases)
    if exported.probes and not check.probed:
        warnings.append("no probe could be compared whole, so other signs and scales may differ")
    write_cases(folder, cases)
    if check.widened:
        _write_bounds(folder / "data.json", cases[0].answer, check.widened)

    probed = f", and agrees on {len(check.probed)} of {len(exported.probes)} probes"
    notes = (
        *(f"input {port.name}: {port}" for port in signature.inputs),
        *(f"output {port.name}: {port}" for port in signature.outputs),
        f"opset {opset}; ONNX Runtime is within {check.largest:.1e} of {title} "
        f"in {len(cases)} case{'s' * (len(cases) > 1)}{probed if exported.probes else ''}",
        *(
            f'"{name}" takes rtol {rtol:g} and atol {atol:g}, which data.json keeps for `build`'
            for name, (rtol, atol) in check.widened.items()
        ),
    )
    details = {"framework": exported.framework.name, "opset": opset, "cases": len(cases)}
    details |= {"largest_difference": check.largest, "probes": check.probed}
    return Outcome(dest, "built", warnings=tuple(warnings), details=details, notes=notes)


def _write_bounds(path: Path, outputs: Tensors, widened: Mapping[str, tuple[float, float]]) -> None:
    """The outer bounds are for readers that know no others, such as ONNX's own test runner."""
    usual = {n: default_tolerance(t.type) for n, t in outputs.items() if t.type.inexact}
    pairs = {name: (bound.rtol, bound.atol) for name, bound in usual.items()} | dict(widened)
    each = {name: {"rtol": rtol, "atol": atol} for name, (rtol, atol) in pairs.items()}
    outer = {key: max(bounds[key] for bounds in each.values()) for key in ("rtol", "atol")}
    alike = each == dict.fromkeys(usual, outer)
    document = outer if alike else {**outer, "output_tolerances": each}
    path.write_text(json.dumps(document, indent=2) + "\n", "utf-8")
