"""What a source depends on, the rules that shape its cases, and the drafts that it makes."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from fixturegen.config.lookup import Config, merged
from fixturegen.config.rules import ModelRule, ToleranceRule
from fixturegen.core.case import BatchAxes, Turn
from fixturegen.core.errors import Fault, nearest, suggestion
from fixturegen.core.patterns import is_literal
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import Tolerance
from fixturegen.store.manifest import InputOrigin


class Draft(Struct, frozen=True):
    """A case before it is verified."""

    name: str
    inputs: Tensors
    origins: dict[str, InputOrigin]
    recorded: Tensors = {}
    """The outputs that the user gave."""
    computed: Tensors = {}
    """All outputs, if `Model.run` has given them already."""
    measured: dict[str, Tolerance] | None = None
    """Their tolerances, if those are known too."""
    warnings: list[str] = []
    doubt: Fault | None = None
    """Stands, unless the model reproduces the recorded outputs."""
    unsent: Tensors = {}
    """Inputs that the server supplies itself."""
    purpose: str = ""
    traits: dict[str, str] = {}
    provenance: list[str] = []
    texts: tuple[str, ...] = ()
    turn: Turn | None = None
    batch_axes: BatchAxes | None = None

    @property
    def is_probe(self) -> bool:
        """A suite's own case. It repeats none of the model's warnings, and has no `top_class`."""
        return self.measured is not None


class SourceSpec(Struct, frozen=True):
    """All that the build's parent knows of a source. It tells whether its cases are up to date."""

    name: str

    @property
    def is_group(self) -> bool:
        """Whether only a worker can tell its cases. Otherwise it has one, of its own name."""
        return False

    @property
    def files(self) -> tuple[str, ...]:
        """What it reads, from the model's folder."""
        return ()

    @property
    def config_files(self) -> tuple[str, ...]:
        """What it reads, from the config's folder."""
        return ()

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys of a [[model]] rule that shape its cases. Editing another rebuilds nothing."""
        return ()

    @property
    def settings(self) -> object:
        """Whatever else its cases depend on."""
        return None

    @property
    def fault(self) -> Fault | None:
        """What is wrong with it that no hash shows."""
        return None

    @property
    def purpose(self) -> str:
        """In a thorough suite, that of each case which has none of its own."""
        return "This case holds inputs of your own."


_FOR_EVERY_CASE = ("providers", "library", "labels", "labels_output", "top_class")


class CaseRules(Struct, frozen=True):
    """The rules that apply to one case, or to a whole source."""

    rule: ModelRule
    tolerance_rules: tuple[ToleranceRule, ...]
    files: dict[str, str]
    """Where each file that the rule names is."""
    meant: frozenset[str]
    """The inputs, dims and outputs in rules that name this model without a wildcard."""

    def unknown(self, kind: str, names: Iterable[str], valid: Sequence[str]) -> list[str]:
        """Refuse a name that the model lacks. A glob may cover other models too, so it warns."""
        warnings = []
        for name in names:
            if name not in valid:
                problem = f'a rule names the {kind} "{name}", which this model does not have'
                if name in self.meant:
                    raise Fault("unknown-name", problem, suggestion(name, valid))
                if nearest(name, valid):
                    warnings.append(f"{problem}. {suggestion(name, valid)}")
        return warnings


_WITHOUT_RULES = CaseRules(merged(()), (), {}, frozenset())


def rules_for(config: Config, model_id: str, source: SourceSpec, case: str | None) -> CaseRules:
    if not (config.rules.model or config.rules.tolerance or source.config_files):
        return _WITHOUT_RULES
    rules = config.model_rules(model_id, case)
    tolerance_rules = config.tolerance_rules(model_id, case)
    rule = merged(rules, (*_FOR_EVERY_CASE, *source.keys))
    named = [rule.library, rule.labels, *source.config_files]
    named += [file for spec in rule.inputs.values() for file in (spec.file, spec.image)]
    meant = {key for r in rules if is_literal(r.match) for key in (*r.dims, *r.inputs)}
    meant |= {r.output for r in tolerance_rules if is_literal(r.match) and r.output}
    files = {file: config.resolve(file) for file in named if file}
    return CaseRules(rule, tolerance_rules, files, frozenset(meant))
