"""The [[tolerance]] rules that apply to a model that is not yet in a zoo."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from fixturegen.config.load import find_config
from fixturegen.config.rules import ToleranceRule
from fixturegen.core.errors import UsageError, suggestion
from fixturegen.core.patterns import is_literal, matches


class ImportRules:
    """The zoo's root is unknown, so a rule may name DEST by any tail of its path."""

    def __init__(self, config: str | None, dest: str) -> None:
        self._config = config
        self._all = find_config(config).rules.tolerance if config else []
        parts = Path(os.path.abspath(dest)).parts[1:]
        self._ids = ["/".join(parts[at:]) for at in reversed(range(len(parts)))]

    def of(self, *cases: str) -> list[ToleranceRule]:
        return [
            rule
            for rule in self._all
            if any(matches(rule.match, model, case) for model in self._ids for case in cases)
        ]

    def idle(self, cases: Sequence[str], outputs: Sequence[str]) -> Iterator[str]:
        """Warnings for rules without effect. One that names this very model must fit it."""
        if self._config and not self.of(*cases):
            yield f'no [[tolerance]] rule of {self._config} matches "{self._ids[0]}"'
        for rule in self.of(*cases):
            if rule.output and rule.output not in outputs:
                problem = f'{self._config} names the output "{rule.output}", which the model lacks'
                if is_literal(rule.match):
                    raise UsageError("unknown-name", problem, suggestion(rule.output, outputs))
                yield problem
