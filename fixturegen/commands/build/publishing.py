"""Brings OUT in line with each model's new manifest or, under --check, says how it differs."""

from fixturegen.commands.build.freshness import Outdated
from fixturegen.commands.build.guards import Guard
from fixturegen.commands.build.job import Result
from fixturegen.commands.build.update import Update, drifted
from fixturegen.core.errors import Fault
from fixturegen.core.outcome import Outcome
from fixturegen.core.structs import replace
from fixturegen.report.console import Console
from fixturegen.store.manifest import Manifest
from fixturegen.store.staging import Stage
from fixturegen.store.tree import Tree

_SURPLUS = Outdated("surplus", "this fixture is in OUT, but a build would not make it")
_COPIED = Outdated("surplus", "it was built with --copy-model, and this run is without")


class Publisher:
    def __init__(self, tree: Tree, guard: Guard, console: Console, check: bool) -> None:
        self._tree, self._guard, self._console, self._check = tree, guard, console, check

    def finish(self, update: Update, result: Result) -> tuple[list[Outcome], Manifest | None]:
        """If OUT cannot take the result, the model fails as a whole."""
        try:
            return self._finish(update, result)
        except Fault as fault:
            return self._finish(update, Result(error=fault))

    def _finish(self, update: Update, result: Result) -> tuple[list[Outcome], Manifest | None]:
        staged = not self._check and (result.records or result.copies)
        borrowed = self._guard.admit(update.job, update.old, result) if staged else []
        outcomes, new = update.finish(result, borrowed)
        if new and new is not update.old:
            drifts = self.apply(update.old, new, result.stage if staged else None)
            failed = {o.id for o in outcomes if o.status == "failed"} if drifts else ()
            outcomes += [d for d in drifts if d.id not in failed and update.id not in failed]
        if new and result.copies and not result.error:
            for name in sorted(update.job.copies.keys() - new.copies.keys()):
                self._console.note(f"{update.id}: {name} is not copied, as it holds a credential")
        return outcomes, new

    def apply(self, old: Manifest | None, new: Manifest, stage: Stage | None) -> list[Outcome]:
        """Gives what --check finds surplus."""
        before = old.cases if old else {}
        surplus = {f"{new.model}/{case}": _SURPLUS for case in before if case not in new.cases}
        if old and new.cases and not new.copies:
            own = sorted(old.copies.keys() - old.borrowed, key=lambda n: not n.startswith("model."))
            surplus |= {f"{new.model}/{name}": _COPIED for name in own[:1]}
        if self._check:
            return [drifted(name, drift) for name, drift in surplus.items()]
        if old and not stage and old == replace(new, **_seal(old)):
            return []
        if old and old.copies.keys() - new.copies.keys() - set(old.borrowed):
            spared = self._guard.with_originals_borrowed(old)
            if spared != old:  # stored first, as that is what the removal goes by
                self._tree.publish(spared)
                surplus = {name: drift for name, drift in surplus.items() if drift is not _COPIED}
        self._tree.publish(new, stage)
        for name in surplus:
            self._console.note(f"pruned {name}")
        return []


def _seal(manifest: Manifest) -> dict[str, object]:
    return {"checksum": manifest.checksum, "format_version": manifest.format_version}
