"""A service's suite: more probes than needed, of which those stay that tell the rivals apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fixturegen.core.case import Case, ServiceCase
from fixturegen.core.sample import Answer, Expected, Mistake, Service
from fixturegen.core.structs import replace
from fixturegen.core.wording import counted
from fixturegen.tasks import task_of
from fixturegen.tasks.base import Pipeline, Probe, Task

_NOISE_PROBES, _NOISE_MARGIN = 8, 5
_WITNESSES = 3


@dataclass(frozen=True)
class ServiceDraft:
    name: str
    case: ServiceCase
    provenance: list[str]
    grows: bool = False
    is_probe = False


@dataclass(frozen=True)
class ServiceSuite:
    service: Service
    drafts: list[ServiceDraft]
    warnings: list[str]


def make_suite(
    service: Service, pipeline: Pipeline, data: Sequence[str], say: Callable[[str], None]
) -> ServiceSuite:
    task, probes = task_of(service), {probe.name: probe for probe in pipeline.probes(data)}
    say(f"answering {counted(len(probes), task.noun)}")
    right = {name: pipeline(probe.item) for name, probe in probes.items()}
    service = _with_bounds(service, task, pipeline, list(probes.values()), right)
    bound, warnings = service.bounds["float16"], list(pipeline.warnings)
    kept = {name for name, probe in probes.items() if not probe.spare}
    others: dict[str, dict[str, Answer | None]] = {name: {} for name in probes}
    mistakes, rivals = {}, pipeline.rivals()
    for number, rival in enumerate(rivals, 1):
        if number % 5 == 1:
            say(f"trying rival {number} of {len(rivals)}")
        answers = {
            name: rival.oracle(probe.item) for name, probe in probes.items() if rival.on(probe)
        }
        if all(answer == right[name] for name, answer in answers.items()):
            continue  # for this model, it is no mistake at all
        gaps = {
            n: task.gap(service, right[n], task.served(service, a), bound)
            for n, a in answers.items()
        }
        mistakes[rival.name] = Mistake(rival.diagnosis, rival.sentence)
        for name, answer in answers.items():
            others[name][rival.name] = answer if gaps[name] > 1 / 2 else None
        if rival.diagnosis:
            firm = [name for name in answers if not probes[name].may_refuse]
            telling = [name for name in firm or answers if gaps[name] > task.wide_gap]
            kept.update(sorted(telling, key=lambda n: (n not in kept, -gaps[n]))[:_WITNESSES])
            if not telling:
                problem = f"no {task.noun} tells the model from a server with this fault"
                warnings.append(f"weak-fixture: {problem} ({rival.diagnosis}): {rival.sentence}")
    expected = {
        name: Expected(
            right[name], others[name], probe.suspects, probe.may_refuse, probe.size, probe.immune_to
        )
        for name, probe in probes.items()
    }

    def draft(name: str, members: Sequence[str], holds: str, grows: bool = False) -> ServiceDraft:
        items = tuple(probes[member].item for member in members)
        # A rival shows in an item alone, so a batch need not repeat its answers.
        own = (
            expected[m] if len(members) == 1 else _harmless(expected[m], mistakes) for m in members
        )
        origins = [probes[member].provenance for member in members]
        case = Case(items, tuple(own), purpose=f"This case holds {holds}.")
        return ServiceDraft(name, case, origins if all(origins) else [], grows)

    drafts = [draft(name, [name], probe.holds) for name, probe in probes.items() if name in kept]
    chosen = {name: probe for name, probe in probes.items() if name in kept}
    drafts += [draft(b.name, b.probes, b.holds, b.grows) for b in pipeline.batches(chosen)]
    return ServiceSuite(replace(service, rivals=mistakes), drafts, warnings)


def _with_bounds(
    service: Service,
    task: Task,
    pipeline: Pipeline,
    probes: Sequence[Probe],
    right: dict[str, Answer],
) -> Service:
    """The task's least bounds, widened as far as this model is noisy."""
    some = probes[:: max(len(probes) // _NOISE_PROBES, 1)]
    gaps = (
        task.distance(right[p.name], oracle(p.item)) for oracle in pipeline.healthy() for p in some
    )
    # An overflow is damage, and no noise.
    noise = max((gap for gap in gaps if gap < task.least_bounds["int8"]), default=0.0)
    factor = max(1.0, _NOISE_MARGIN * noise / task.least_bounds["float16"])
    bounds = {name: float(f"{least * factor:.2g}") for name, least in task.least_bounds.items()}
    return replace(service, bounds=bounds)


def _harmless(expected: Expected, mistakes: dict[str, Mistake]) -> Expected:
    rivals = {name: own for name, own in expected.rivals.items() if not mistakes[name].diagnosis}
    return replace(expected, rivals=rivals)
