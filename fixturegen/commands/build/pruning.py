"""Tells what the user took out of a zoo from what is only not there.

A model goes with its folder, and a case when nothing is left of what it was made from. A pointer,
a folder without its model or a file that no rule names any more keeps it, and fails the run.
"""

import os
from collections.abc import Container
from functools import cached_property

from fixturegen.commands.build.job import Job
from fixturegen.config.lookup import Config
from fixturegen.core.errors import Fault
from fixturegen.core.patterns import matches
from fixturegen.core.structs import replace
from fixturegen.core.wording import first_few
from fixturegen.generate.sources import service, sources_of, thorough
from fixturegen.generate.sources.base import Source
from fixturegen.store.manifest import Manifest
from fixturegen.store.origins import NAMED_BY_RULE
from fixturegen.zoo.found import Zoo
from fixturegen.zoo.tree import is_junk


class Pruning:
    def __init__(self, path: str, zoo: Zoo, config: Config, out: str) -> None:
        self._path, self._zoo, self._config, self._out = path, zoo, config, out

    @cached_property
    def _model_files(self) -> set[str]:
        return {os.path.abspath(model.archive or model.path) for model in self._zoo.models}

    @cached_property
    def _as_if_matching(self) -> Config:
        """The config, if each [[model]] rule that matches no model matched all."""
        ids, rules = [model.id for model in self._zoo.models], self._config.rules
        widened = [
            rule if any(matches(rule.match, name) for name in ids) else replace(rule, match="**")
            for rule in rules.model
        ]
        return Config(replace(rules, model=widened), self._config.path, self._config.build)

    def model_fault(self, old: Manifest) -> Fault | None:
        """Why a model that the zoo did not give must keep its fixtures."""
        for name, code, reason in self._zoo.skipped:
            if f"{old.model}/".startswith(f"{name}/"):
                served = code != "version-not-served"
                return self._kept(old, "missing-model", reason.split("\n")[0]) if served else None
        if not os.path.isdir(self._path):
            return None
        place = os.path.join(self._path, old.model)
        if old.model == os.path.basename(os.path.abspath(self._path)) and not os.path.isdir(place):
            place = self._path
        files = [os.path.abspath(f"{place}/{name}") for name in old.sources]
        above, last = os.path.split(place)
        # Among several in a folder, a model has its file's name as the end of its id.
        flat = [name for name in old.sources if name.lower() in _file_names(last)]
        files += [os.path.abspath(f"{above}/{name}") for name in flat]
        if not self._model_files.isdisjoint(files):
            return None  # it has another id, since a model came or went beside it
        left = _left_of(place, self._model_files)
        if not left and flat and os.path.isdir(above) and not self._holds_only_folders(above):
            left = above
        if left:
            return self._kept(old, "missing-model", f"the model is not there, but {left} is")
        return None

    def _holds_only_folders(self, folder: str) -> bool:
        """Whether its models all have folders, so that NAME.onnx will have been in one too."""
        start = os.path.join(os.path.abspath(folder), "")
        paths = (os.path.abspath(model.path) for model in self._zoo.models)
        below = [path.removeprefix(start) for path in paths if path.startswith(start)]
        return bool(below) and all(os.sep in path for path in below)

    def case_fault(self, job: Job, sources: list[Source], old: Manifest) -> Fault | None:
        """Why a model must stay as it is, now that nothing makes some of its cases."""
        made = _cases_of(sources, old)
        # A flag or a rule has switched these off, and no data is lost with them.
        suites = (old.groups[name] for name in (thorough.NAME, service.NAME) if name in old.groups)
        made.update(case for group in suites for case in group.cases)
        lost = [case for case in old.cases if case not in made and job.selects(case)]
        lost = [case for case in lost if not job.config.skip_reason(old.model, case)]
        if not lost or any(source.fault for source in sources):  # that will fail, and say more
            return None
        meant = _cases_of(sources_of(job.model, self._as_if_matching), old)
        if unmatched := [case for case in lost if case in meant]:
            problem = f"the [[model]] rule that made {first_few(unmatched, 3)} matches no model"
            return self._kept(old, "no-data", problem)
        used = {os.path.abspath(path) for path in job.files_in_use()}
        for case in lost:
            own = [name for name in old.cases[case].sources if name not in old.sources]
            left = [
                name.removeprefix(NAMED_BY_RULE)  # without the config, nobody can tell
                if name.startswith(NAMED_BY_RULE) and not job.config.path
                else _left_of(job.path_of(name), used)
                for name in own
                if os.path.abspath(job.path_of(name)) not in used
            ]
            if left and all(left):
                problem = f"{case} was made from {left[0]}, which is not fetched or no rule names"
                return self._kept(old, "no-data", problem)
        return None

    def _kept(self, old: Manifest, code: str, problem: str) -> Fault:
        folder = os.path.join(self._out, old.model)
        remedy = f"Bring it back. If it is meant to go, delete {folder} or add a [[skip]] rule"
        return Fault(code, f"{problem}. The fixtures are kept", remedy)


def _file_names(stem: str) -> tuple[str, ...]:
    return f"{stem.lower()}.onnx", f"{stem.lower()}.ort"


def _cases_of(sources: list[Source], old: Manifest) -> set[str]:
    groups = (old.groups[s.name] for s in sources if s.is_group and s.name in old.groups)
    return {s.name for s in sources if not s.is_group}.union(*(group.cases for group in groups))


def _left_of(path: str, used: Container[str]) -> str | None:
    """Itself, an unused file named after it or after a folder above it, or its emptied folder."""
    if os.path.lexists(path):
        return path
    folder, name = os.path.split(path)
    while folder and not os.path.lexists(folder):
        folder, name = os.path.split(folder)
    try:
        names = sorted(os.listdir(folder or "."))
    except OSError:
        return folder
    for other in names:
        found = os.path.join(folder, other)
        named = other.lstrip(".").startswith(f"{name}.") and not os.path.isdir(found)
        if named and os.path.abspath(found) not in used:
            return found
    return folder if all(map(is_junk, names)) else None
