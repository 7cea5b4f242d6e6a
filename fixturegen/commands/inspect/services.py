"""A service and its cases as lines of text."""

from collections.abc import Iterator

import numpy as np

from fixturegen.commands.inspect.values import quoted
from fixturegen.core.sample import Answer, Service
from fixturegen.core.wording import first_few
from fixturegen.protocols.services.base import service_case, service_of
from fixturegen.store.fixtures import Fixture
from fixturegen.tasks import task_of
from fixturegen.tasks.base import numbers_of

_ITEMS, _NUMBERS, _NAMES = 20, 8, 12


def facts(service: Service) -> dict[str, str]:
    """What `inspect` says of a service, and what `diff` compares."""
    found = {"task": f"{service.task} {service.takes}s", "last step": service.activation}
    found |= {f"label {at}": quoted(label) for at, label in enumerate(service.labels)}
    return found | {f"column {quoted(name)}": kind for name, kind in service.columns.items()}


def _summary(service: Service) -> Iterator[str]:
    yield from (
        f"{key}  {fact}" for key, fact in facts(service).items() if not key.startswith("label")
    )
    if service.labels:
        yield f"labels  {first_few(service.labels, _NAMES, quoted)}"
    yield f"bounds  {', '.join(f'{name} {bound:g}' for name, bound in service.bounds.items())}"


def model_lines(service: Service) -> Iterator[str]:
    yield from _summary(service)
    for name, mistake in service.rivals.items():
        yield f"rival {name}  [{mistake.diagnosis or 'harmless'}]  {mistake.sentence}"


def case_lines(fixture: Fixture) -> Iterator[str]:
    service, case = service_of(fixture), service_case(fixture)
    task = task_of(service)
    yield from _summary(service)
    for item, expected in list(zip(case.sample, case.answer, strict=True))[:_ITEMS]:
        size = f"  {expected.size:,} tokens" * bool(expected.size)
        refusable = "  a server may decline it" * expected.may_refuse
        yield from ("", f"{task.noun} {task.shown(item)}{size}{refusable}")
        yield f"  answer  {_answer(task.served(service, expected.right))}"
        for name, mistake in service.rivals.items():
            if answer := expected.rivals.get(name):
                evidence = task.evidence(service, expected.right, task.served(service, answer))
                yield f"  rival {name}  [{mistake.diagnosis or 'harmless'}]  {evidence}"
    if len(case.sample) > _ITEMS:
        yield f"... and {len(case.sample) - _ITEMS:,} more"


def _answer(answer: Answer) -> str:
    if answer.text is not None:
        return quoted(answer.text)
    numbers = numbers_of(answer)
    shown = [f"{number:.6g}" for number in numbers]
    if len(answer.labels) == len(numbers):
        shown = [f"{quoted(answer.labels[at])} {shown[at]}" for at in np.argsort(-numbers)]
    top = [quoted(answer.top)] if answer.top is not None else []
    return "; ".join(filter(None, [*top, first_few(shown, _NUMBERS) if shown else ""]))
