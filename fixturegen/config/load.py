"""Finds and reads fixturegen.toml, with errors that point at the rule."""

import os
import re
from typing import Any, get_args, get_type_hints

import msgspec

from fixturegen.config import rules
from fixturegen.config.endpoint_rule import EndpointRule
from fixturegen.config.lookup import Config, Rules
from fixturegen.core.errors import UsageError, nearest, suggestion
from fixturegen.core.limits import CONFIG_BYTES
from fixturegen.core.text import decode_text, unfenced

FILE_NAME = "fixturegen.toml"
_TABLES: dict[str, type[msgspec.Struct]] = {
    "skip": rules.SkipRule,
    "xfail": rules.XfailRule,
    "tolerance": rules.ToleranceRule,
    "model": rules.ModelRule,
    "endpoint": EndpointRule,
}
_PICTURE_STEPS = ("preset", "resize", "crop", "scale", "mean", "std", "channels", "layout")
_SEE_DOCS = "docs/config.md in fixturegen's repository lists every key and its values"


def find_config(given: str | os.PathLike[str] | None, folder: str | None = None) -> Config:
    """The given file, else the one in `folder`, else the one here, else no rules."""
    if given is not None:
        return _load(os.fspath(given))
    for place in (folder, "") if folder else ("",):
        # In any letter case, so that a zoo from Windows or macOS keeps its rules on Linux.
        for name in sorted(_names_in(place), reverse=True):
            if name.lower() == FILE_NAME:
                return _load(os.path.join(place, name))
    return Config()


def zoo_config(given: str | os.PathLike[str] | None, zoo: str) -> Config:
    return find_config(given, _folder_of(zoo))


def require_trusted(config: Config, zoo: str) -> None:
    """A downloaded zoo must not be able to run its own code."""
    code = [f"load the library {rule.library}" for rule in config.rules.model if rule.library]
    code += [f"run {rule.prepare}" for rule in config.rules.model if rule.prepare]
    if code and lies_inside(config.resolve(""), _folder_of(zoo)):
        raise UsageError(
            "library-not-allowed",
            f"{config.path} lies inside the zoo, and would {code[0]}",
            "If you trust it to run code on this machine, add --allow-library",
        )


def lies_inside(path: str, folder: str) -> bool:
    inner, outer = (os.path.normcase(os.path.realpath(each)) for each in (path, folder))
    return os.path.join(inner, "").startswith(os.path.join(outer, ""))


def _folder_of(zoo: str) -> str:
    return zoo if os.path.isdir(zoo) else os.path.dirname(zoo)


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder or ".")
    except OSError:
        return []


def _load(path: str) -> Config:
    import tomllib

    def invalid(problem: str, remedy: str) -> UsageError:
        return UsageError("invalid-config", f"{path}: {problem}", remedy)

    try:
        with open(path, "rb") as file:
            data = file.read(CONFIG_BYTES + 1)
        if len(data) > CONFIG_BYTES:
            raise invalid("a config may have 1 MiB at most", "Use globs to merge rules")
        document = tomllib.loads(re.sub("\r+\n?", "\n", unfenced(decode_text(data))))
    except OSError as error:
        raise invalid(f"cannot read it: {error.strerror}", "Check the path") from error
    except UnicodeError as error:
        raise invalid(f"it {error}", "Save it again as text") from error
    except RecursionError as error:
        raise invalid("its values are nested too deeply", _SEE_DOCS) from error
    except ValueError as error:
        remedy = "Mend that line. Text with backslashes goes in single quotes: 'opset8\\mnist'"
        raise invalid(f"it is not valid TOML: {error}", remedy) from error
    try:
        if not isinstance(build := document.pop("build", {}), dict):
            raise ValueError('"build" must be one table', "Start it with [build]")
        lists = dict(_convert(*table) for table in document.items())
        return Config(Rules(**lists), path, _rule(build, rules.BuildTable, "[build]"))
    except ValueError as error:
        raise invalid(*error.args) from error


def _convert(table: str, entries: Any) -> tuple[str, list[Any]]:
    if table not in _TABLES:
        raise ValueError(f'unknown table "{table}"', suggestion(table, [*_TABLES, "build"]))
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError(f'"{table}" must be a list of rules', f"Start each one with [[{table}]]")
    converted = []
    for number, entry in enumerate(entries, 1):
        where = f"[[{table}]] rule {number}"
        if isinstance(match := entry.get("match"), str):
            # In double quotes, TOML reads the \t of "mnist\test_data_set_0" as a tab.
            entry["match"] = re.sub("[\b\t\n\f\r]", _as_typed, match)
            where += f' (match = "{entry["match"]}")'
        inputs = entry.get("inputs") if table == "model" else None
        for name, spec in inputs.items() if isinstance(inputs, dict) else ():
            given = _rule(spec, rules.InputRule, place := f'{where}, input "{name}"')
            steps = [key for key in _PICTURE_STEPS if key in spec]
            if steps and not (given.image or entry.keys() & {"data", "task"}):
                raise ValueError(
                    f"{place}: `{steps[0]}` needs `image`, or pictures as `data`, or a `task`",
                    _SEE_DOCS,
                )
        converted.append(_rule(entry, _TABLES[table], where))
    return table, converted


def _as_typed(control: re.Match[str]) -> str:
    return "\\" + "btnfr"["\b\t\n\f\r".index(control[0])]


def _rule(entry: Any, kind: type[msgspec.Struct], where: str) -> Any:
    fields = kind.__struct_fields__
    for key in entry if isinstance(entry, dict) else ():
        if key not in fields:
            hint = suggestion(key, fields)
            if kind is rules.InputRule and not nearest(key, fields):
                hint += '. An input name with dots goes in quotes: inputs."a.b"'
            raise ValueError(f'{where}: unknown key "{key}"', hint)
    try:
        return msgspec.convert(entry, kind)
    except msgspec.ValidationError as error:
        problem, _, at = str(error).partition(" - at `$.")
        key, remedy = re.split(r"\W", at)[0], _SEE_DOCS
        if problem.startswith("Invalid enum value"):
            remedy = suggestion(str(entry[key]), _words(get_type_hints(kind)[key]))
        elif problem.startswith("Expected `str` matching"):
            problem = "it may hold only A-Z a-z 0-9 . _ -" if key == "served_as" else "it is empty"
        problem = problem.replace("Object missing required field", "it needs the key")
        problem = problem.replace(" | null", "").replace("`object`", "`table`")
        raise ValueError(f"{where}: {f'`{key}`: ' if key else ''}{problem}", remedy) from error


def _words(annotation: Any) -> list[str]:
    """The strings that a Literal allows."""
    if isinstance(annotation, str):
        return [annotation]
    return [word for part in get_args(annotation) for word in _words(part)]
