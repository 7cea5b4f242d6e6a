"""Gathers a build's results, and warns of rules without effect and of strays in OUT."""

from collections.abc import Callable, Iterable, Mapping

from fixturegen.commands.build.options import Options
from fixturegen.config.lookup import Config
from fixturegen.core.errors import Fault
from fixturegen.core.outcome import SUCCESSES, Outcome, Report
from fixturegen.core.patterns import selected
from fixturegen.core.structs import replace
from fixturegen.generate.sources.base import Source
from fixturegen.protocols import NAMES, case_folder, protocol_named
from fixturegen.store.manifest import Group, Manifest


class Results:
    def __init__(self, config: Config, options: Options, recordings: Iterable[Manifest]) -> None:
        self._config, self._options = config, options
        self.outcomes: list[Outcome] = []
        self.warnings: list[str] = []
        self.ids: list[tuple[str, str | None]] = []
        """Of the zoo's models and cases, against which rules and --only are checked."""
        self._made_up: list[tuple[str, str | None]] = []
        self._recorded = [(each.model, case) for each in recordings for case in each.cases]

    def learn(self, model_id: str, sources: list[Source], groups: Mapping[str, Group]) -> None:
        for source in sources:
            group = groups.get(source.name)
            ids = [(model_id, case) for case in (source.name, *(group.cases if group else ()))]
            self.ids += ids
            self._made_up += ids if "inputs" in source.keys else []

    def name_strays(self, out: str, strays: list[str], in_shard: Callable[[str], bool]) -> None:
        """Fixtures that no manifest lists. They are never removed, but must not go unnoticed."""
        cases = set(map(case_folder, strays))
        cases -= {o.id for o in self.outcomes if o.status == "built" or o.code == "missing"}
        for stray in sorted(cases):
            model_id, _, case = stray.rpartition("/")
            if in_shard(model_id) and selected(self._options.only, model_id, case):
                text = f"{out}/{stray} holds a fixture that no manifest lists. Remove it"
                if self._options.check:
                    self.outcomes.append(Outcome(stray, "failed", "surplus", text))
                else:
                    self.warnings.append(text)

    def _unused_routes(self) -> list[str]:
        config = self._config
        if not config.rules.endpoint or not self._options.formats or self._options.uses_endpoints:
            return []
        models = dict.fromkeys(model_id for model_id, _ in self.ids)
        routed = [r for m in models for r in config.endpoint_rules(m) if r.path or r.preset]
        able = [f"--format {name}" for name in NAMES if protocol_named(name).uses_endpoints]
        return [
            f'{config.path}: the [[endpoint]] rule with match = "{rule.match}" gives a route, but '
            f"no format of this build uses one. Add {' or '.join(able)}, or list it under [build]"
            for rule in routed[:1]
        ]

    def report(self) -> Report:
        options, recorded = self._options, self._recorded
        warnings = self.warnings + self._unused_routes()
        warnings += self._config.unmatched(self.ids + recorded, self._made_up + recorded)
        warnings += [
            f"--only {pattern} matches nothing"
            for pattern in options.only
            if not any(selected([pattern], *pair) for pair in self.ids)
        ]
        results = tuple(
            outcome
            if "verified_by" in outcome.details
            else replace(outcome, details={"verified_by": None, **outcome.details})
            for outcome in sorted(self.outcomes, key=lambda outcome: outcome.id)
        )
        statuses = {outcome.status for outcome in results}
        error = None
        if not (statuses & {"failed", *SUCCESSES} or options.shard):
            cause = (
                "every model is skipped, unsupported or xfailed" if results else "none is selected"
            )
            remedy = "Check the rules and --only. `*` stays within a folder, and `**` crosses them"
            error = Fault("no-fixtures", f"there is no fixture at all: {cause}", remedy)
        elif warnings and options.strict:
            error = Fault("strict-warning", warnings[0], "Mend its cause, or leave out --strict")
        return Report(results, tuple(warnings), error)
