"""Names what lies in a tree but cannot be replayed, so that no model goes untested in silence."""

import os
import posixpath
from collections.abc import Sequence

from fixturegen.core.outcome import Outcome
from fixturegen.core.patterns import may_select_below, selected
from fixturegen.formats import case_folder
from fixturegen.store.fixtures import Survey


def left_out(found: Survey, only: Sequence[str]) -> list[Outcome]:
    def id_of(path: str) -> str:
        return os.path.relpath(path, found.out).replace(os.sep, "/")

    outcomes = {}
    models = {id_of(str(f.path.parent)): f.model for f in found.fixtures} if found.strays else {}
    for stray in map(id_of, found.strays):
        case_id = case_folder(stray)
        folder, case = posixpath.split(case_id)
        if (folder := folder or ".") in models:
            name, model, lack = case_id, models[folder], "is a case that its manifest does not list"
        else:
            name, model, lack = folder, folder, "holds fixtures, but no manifest.json"
        if selected(only, model, case):
            problem = f"{os.path.normpath(os.path.join(found.out, name))} {lack}"
            remedy = "Run `fixturegen build` again and commit all that it writes, or remove it"
            outcomes[name] = Outcome(name, "skipped", "no-manifest", f"{problem}\n{remedy}")
    for link in found.broken_links:
        if may_select_below(only, name := id_of(link)):
            message = f"{link} is a link that leads nowhere\nMend it, or remove it"
            outcomes[name] = Outcome(name, "skipped", "unreadable", message)
    return list(outcomes.values())
