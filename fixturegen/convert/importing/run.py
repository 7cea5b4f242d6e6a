"""The import from end to end: export, record, verify, and only then write."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from fixturegen.convert.folder import make_folder
from fixturegen.convert.importing import examples
from fixturegen.convert.importing.examples import Feed
from fixturegen.convert.importing.exporter import Exported, Exporter
from fixturegen.convert.importing.frameworks import FRAMEWORKS
from fixturegen.convert.importing.judging import ImportRules
from fixturegen.convert.importing.request import ImportOptions
from fixturegen.convert.importing.sources import detect
from fixturegen.convert.worker import Worker
from fixturegen.core.errors import Fault
from fixturegen.core.outcome import Outcome, Report
from fixturegen.core.structs import replace
from fixturegen.report.console import Console


def import_model(
    given: str,
    dest: str,
    options: ImportOptions,
    *,
    python: str | None,
    uv: bool,
    config: str | None,
    console: Console,
) -> Report:
    rules = ImportRules(config, dest)

    def fill(folder: Path) -> Outcome:
        exported, warnings = _export(given, options, python, uv, folder.parent, console)
        outcome = worker.call(f"the export of {given}", _accept, folder, dest, exported, rules)
        return replace(outcome, warnings=(*warnings, *outcome.warnings))

    with closing(Worker(f"{__package__}.accepting")) as worker:
        return make_folder(dest, fill)


def _accept(folder: Path, dest: str, exported: Exported, rules: ImportRules) -> Outcome:
    from fixturegen.convert.importing.accepting import accept  # only the child loads onnx

    return accept(folder, dest, exported, rules)


def _export(
    given: str,
    options: ImportOptions,
    python: str | None,
    uv: bool,
    scratch: Path,
    console: Console,
) -> tuple[Exported, list[str]]:
    source = detect(given)
    framework = FRAMEWORKS[source.framework]
    settings = {
        "files": source.files,
        "kind": source.kind,
        "opset": options.opset,
        "named": options.named,
        "unnamed": options.unnamed,
    }
    exporter = Exporter(framework, given, scratch)
    with exporter.running(framework.command(python, uv), settings):
        console.note(f"Exporting {given} with {framework.title}")
        try:
            ports, example = exporter.describe()
            inputs = examples.first_inputs(ports, example, options)
            axes = examples.dynamic_axes(ports, inputs, options)
            feeds, extra = examples.feeds(inputs, axes), examples.probes(inputs)
            dynamic = {name: list(free) for name, free in axes.items()}
            result = exporter.finish(feeds, list(extra.values()), dynamic=dynamic)
        finally:
            for line in exporter.log() if console.verbosity > 0 else ():
                console.note(f"| {line}")
    kept, warnings = _usable(feeds, result["rejected"])
    cases = {f"test_data_set_{at}": exporter.answer(n, feeds[n]) for at, n in enumerate(kept)}
    tried = {name: exporter.answer(n, extra[name]) for n, name in enumerate(extra, len(feeds))}
    axes = examples.told_apart(axes, result.get("symbols", {}), options)
    renamed = result.get("renamed", {})
    exported = Exported(framework, exporter.model_file, renamed, options.opset, axes, cases, tried)
    return exported, warnings


def _usable(feeds: Sequence[Feed], rejected: dict[str, str]) -> tuple[list[int], list[str]]:
    """Of each kind of feed, the first that the framework could run."""
    kept, warnings = [], []
    for varies in dict.fromkeys(feed.varies for feed in feeds):
        numbers = [n for n, feed in enumerate(feeds) if feed.varies == varies]
        if ran := [n for n in numbers if str(n) not in rejected]:
            kept.append(ran[0])
            continue
        problem = f"its own framework cannot run the model at {varies}: {rejected[str(numbers[0])]}"
        if varies == examples.BATCH:
            raise Fault("source-failed", problem, "Give the model a fixed batch size")
        warnings.append(f"only one size was checked, as {problem}")
    return kept, warnings
