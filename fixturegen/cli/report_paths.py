"""Keeps a report from replacing what its run reads, or a fixture.

This is decided before any work, so from the command line and the files alone.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from fixturegen.core.errors import FixturegenError, UsageError
from fixturegen.inputs.kinds import KINDS
from fixturegen.store.manifest import FILE_NAME, read_manifest
from fixturegen.zoo.found import is_model

_START_OF_REPORT = re.compile(
    rb'\{\s*"version": 1,\s*"summary": \{\s*"built"|<!-- fixturegen'
    rb'|<\?xml.*<testsuite [^>]*name="fixturegen |<!doctype html>.*<title>fixturegen ',
    re.S,
)
_NAMED_AS_REPORT = re.compile(r".*(report|junit).*\.(json|xml|html|md)", re.I | re.S)
_READ_BY_NAME = re.compile(
    r".*\.(onnx|ort|pb|pbtxt|npy|npz|tar\.gz|tgz|pt[2h]?|ts|torchscript|params|pd[a-z]+)"
    r"|.*-symbol\.json|fixturegen\.toml|(data|tokenizer|(tokenizer_|preprocessor_)?config)\.json",
    re.I | re.S,
)
_FIXTURE = re.compile(
    r"(.*/)?\.fixturegen/.*|.+/manifest\.json|.+/.+/(request|response)\.\w+", re.S
)


@dataclass(frozen=True)
class RunFiles:
    """The paths on a command line."""

    named: tuple[str, ...]
    places: tuple[str, ...]
    """Those that stand for more than one file: folders, and models with what lies beside them."""
    verb: str
    given: Mapping[str, Any]

    @classmethod
    def of(cls, context: click.Context, report_flags: Mapping[str, str]) -> "RunFiles":
        named, places = [], []
        for parameter in context.command.params:
            value = context.params.get(parameter.name or "")
            if parameter.opts[0] in (*report_flags, "--only"):
                continue
            for text in value if isinstance(value, tuple) else (value,):
                if text and isinstance(text, str) and not isinstance(parameter.type, click.Choice):
                    # As in --input NAME=FILE, module:callable and --launch 'python server.py'.
                    module = text.rpartition(":")[0].replace(".", "/") + ".py"
                    named += [text, text.partition("=")[2], module, *re.split(r"[\s:'\"]", text)]
                    if isinstance(parameter, click.Argument) or os.path.isdir(text):
                        places.append(text)
                    if parameter.name == "launch":  # the server reads its zoo
                        places += filter(os.path.isdir, re.split(r"[\s='\"]", text))
        return cls(tuple(named), tuple(places), context.info_name or "", context.params)

    def holds(self, path: str) -> bool:
        return any(_below(place, path) for place in self.places)

    def copies_side_files(self, place: str) -> bool:
        """Only --copy-model takes in whatever lies beside a model."""
        from fixturegen.config.load import zoo_config

        if self.verb == "build" and self.given["copy_model"] is None:
            with suppress(UsageError):
                return bool(zoo_config(self.given["config"], place).build.copy_model)
        return bool(self.given.get("copy_model"))

    def reads_every_file(self) -> bool:
        """As a diff does, unless both sides are trees."""
        if self.verb != "diff":
            return False
        from fixturegen.explain.places import fixtures_at

        with suppress(FixturegenError):
            return not all(map(fixtures_at, filter(os.path.isdir, self.places)))
        return True


def refusals(reports: Mapping[str, str], run: RunFiles) -> dict[str, UsageError]:
    """By flag, why its report must not be written."""
    found = {}
    for flag, path in reports.items():
        if os.path.exists(path) and not os.path.isfile(path):
            continue  # a device or a pipe holds nothing to lose
        twins = (f"the file of {f}" for f in reports if f != flag and _same(path, reports[f]))
        if role := next(twins, None) or next(_roles(path, run), None):
            found[flag] = refusal(flag, path, role)
    return found


def refusal(flag: str, path: str, role: str) -> UsageError:
    problem = f"{flag} would write its report over {path}, which is {role}"
    return UsageError("report-clash", problem, "Give the report a path of its own")


def _same(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except (OSError, ValueError):
        return os.path.realpath(one) == os.path.realpath(other)


def _below(folder: str, path: str) -> str | None:
    """The way from `folder` down to `path`, whether by the names given or by the real ones."""
    for resolved in (os.path.abspath, os.path.realpath):
        with suppress(ValueError):
            return Path(resolved(path)).relative_to(resolved(folder)).as_posix()
    return None


def _roles(path: str, run: RunFiles) -> Iterator[str]:
    """What the file is to the run. The cheap questions come first, as most paths end there."""
    if any(_same(path, name) for name in run.named if os.path.exists(name) or name in run.places):
        yield "named on the command line"
    if _is_listed(Path(os.path.realpath(path))):
        yield "a fixture"
    if any(_FIXTURE.fullmatch(_below(place, path) or "") for place in run.places):
        yield "the place of a fixture"
    with suppress(OSError), open(path, "rb") as file:
        if not _START_OF_REPORT.match(file.read(1024)):
            yield from (role for name, role in _files_read(run) if _same(path, name))
            yield from (role for name, role in _files_of_rules(run, path) if _same(path, name))


def _is_empty(path: str) -> bool:
    """As a killed run leaves its report."""
    return os.path.isfile(path) and not os.path.getsize(path)


def _is_listed(path: Path) -> bool:
    """Whether it is a manifest, or a file that one above it lists."""
    for folder in path.parents:
        if os.path.isfile(folder / FILE_NAME):
            with suppress(FixturegenError):
                if path.relative_to(folder).as_posix() in _listed_in(str(folder)):
                    return True
    return False


def _listed_in(folder: str) -> list[str]:
    return [FILE_NAME, *read_manifest(os.path.join(folder, FILE_NAME)).files]


def _files_read(run: RunFiles) -> Iterator[tuple[str, str]]:
    """Each file in the run's places that has a role, under the name by which the run finds it."""
    from fixturegen.zoo.tree import list_folder

    all_read = run.reads_every_file()
    for place in filter(os.path.exists, run.places):
        whole, sides = os.path.isdir(place), run.copies_side_files(place)
        top = place if whole else os.path.dirname(place) or "."
        yield from ((name, "a model's file") for name in _companions(f"{top}/.."))
        pending = [(top, list_folder(top, None if whole else 1))]
        while pending:
            folder, listing = pending.pop()
            pending += [(os.path.join(folder, n), inner) for n, inner in listing.folders.items()]
            for name, role in _roles_in(folder, listing.files, whole and all_read, sides):
                yield os.path.join(folder, name), role


def _roles_in(
    folder: str, files: list[str], all_read: bool, sides_read: bool
) -> Iterator[tuple[str, str]]:
    from fixturegen.engines.graph import load_graph

    has_model = any(map(is_model, files))
    paddle = {n.removesuffix("pdiparams") + "json" for n in files if n.endswith(".pdiparams")}
    for name in files:
        if _READ_BY_NAME.fullmatch(name) or name in paddle:
            yield name, "a model, its data or its config"
        elif (all_read or (has_model and sides_read)) and not _is_empty(os.path.join(folder, name)):
            yield name, "on one side of the diff" if all_read else "one of a model's files"
        with suppress(FixturegenError):
            if name == FILE_NAME:
                yield from ((listed, "a fixture") for listed in _listed_in(folder))
            elif is_model(name):
                weights = load_graph(os.path.join(folder, name)).weight_files
                yield from ((file, "a model's weights") for file in weights)


def _files_of_rules(run: RunFiles, report: str) -> Iterator[tuple[str, str]]:
    from fixturegen.config.load import zoo_config

    given = run.given.get("config")
    looks_for_one = "config" in run.given and run.verb != "diff"
    for place in (*run.places, ".") if given or looks_for_one else ():
        try:
            config = zoo_config(given, place)
        except UsageError as error:
            if not (_is_empty(report) or _NAMED_AS_REPORT.fullmatch(os.path.basename(report))):
                yield report, f"perhaps a file that a rule names\n{error.problem}"
            continue
        yield config.path or "", "the config"
        for rule in config.rules.model:
            data = [rule.data] if isinstance(rule.data, str) else rule.data or []
            inputs = [spec.file or spec.image for spec in rule.inputs.values()]
            code = rule.library, (rule.prepare or "").rpartition(":")[0]
            for name in filter(None, (*data, *inputs, *code, rule.labels, rule.tokenizer)):
                start, pattern = config.resolve(""), name.replace("\\", "/")
                for file in (pattern, *glob.glob(pattern, root_dir=start or None, recursive=True)):
                    yield os.path.join(start, file), f"a file that {config.path} names"
            if rule.tokenizer:
                named = config.resolve(rule.tokenizer)
                folder = named if os.path.isdir(named) else os.path.dirname(named)
                yield from ((name, "a tokenizer's file") for name in _companions(folder))


def _companions(folder: str) -> set[str]:
    return {os.path.join(folder, name) for kind in KINDS for name in kind.companions}
