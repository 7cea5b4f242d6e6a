"""Errors that carry a stable code, a cause and a remedy."""

from collections.abc import Iterable

from fixturegen.core.tolerance import Mismatch


class FixturegenError(Exception):
    """A problem that the user can mend. `code` is a stable slug; `exit_code` is the CLI's."""

    exit_code = 1

    def __init__(
        self, code: str, problem: str, remedy: str = "", mismatches: tuple[Mismatch, ...] = ()
    ) -> None:
        super().__init__(code, problem, remedy, mismatches)
        self.code, self.problem, self.remedy, self.mismatches = code, problem, remedy, mismatches

    def __str__(self) -> str:
        return f"{self.problem}\n{self.remedy}" if self.remedy else self.problem


class Fault(FixturegenError):
    """One model, case or file is wrong. Work on the others goes on."""


class Unsupported(Fault):
    """The model is sound, but the protocol cannot carry its inputs or outputs."""


class UsageError(FixturegenError):
    """The arguments or the config are wrong, so nothing was done."""

    exit_code = 2


class EnvironmentFault(FixturegenError):
    """The machine is in the way: a full disk, a held lock, an unreachable server."""

    exit_code = 3


def unreadable(path: object, error: OSError) -> Fault:
    return Fault(
        "unreadable",
        f"cannot read {path}: {error.strerror or error}",
        "Check that it exists, that you may read it and, if it is a link, where it points",
    )


def internal_error(error: Exception) -> Fault:
    remedy = "This is a bug in fixturegen. Run it again with -v, and report the traceback"
    return Fault("internal-error", f"{type(error).__name__}: {error}", remedy)


def missing_extra(extra: str, purpose: str) -> UsageError:
    return UsageError(
        "missing-extra",
        f"{purpose} needs the `{extra}` extra, which is not installed",
        f'In a clone of fixturegen, run: pip install ".[{extra}]"',
    )


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` most likely misspells."""
    from difflib import get_close_matches

    folded = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), folded, n=1)
    return folded[close[0]] if close else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A remedy for an unknown name: the nearest valid one, or else the first valid ones."""
    names = list(choices)
    if close := nearest(word, names):
        return f'Did you mean "{close}"?'
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"Choose from: {listed}" if names else "There is none to choose from"
