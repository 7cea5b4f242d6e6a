"""The part of a job that makes a model's fixtures as a service."""

import os
import sys
from functools import partial

from fixturegen.commands.build.job import Job
from fixturegen.core.case import BatchAxes
from fixturegen.core.errors import Fault
from fixturegen.core.sample import Picture, Service
from fixturegen.core.secrets import secrets_in_text
from fixturegen.core.structs import replace
from fixturegen.core.tolerance import Tolerance
from fixturegen.data.locate import kind_of
from fixturegen.generate.service_suite import ServiceDraft, ServiceSuite, make_suite
from fixturegen.generate.sources.service import ServiceSource
from fixturegen.protocols.base import Encoded, Route, Target
from fixturegen.protocols.services.standard import apis_for
from fixturegen.report.console import printable
from fixturegen.store.manifest import CaseRecord
from fixturegen.tasks import describe, rule_of, task_of


def suite_of(job: Job, source: ServiceSource) -> ServiceSuite | None:
    """None if the model is no service."""

    def say(text: str) -> None:
        if job.options.progress:
            print(printable(f"{job.model.id}: {text}"), file=sys.stderr, flush=True)

    rule = rule_of(job.model.id, job.config)
    folder = replace(source.folder, trusted=job.options.allow_library)
    if not (service := describe(job.model.id, folder, rule)):
        return None
    task, paths = task_of(service), list(map(job.config.resolve, source.data))
    data = [path for path in paths if kind_of(path) is kind_of(task.data_file)]
    if (others := [path for path in paths if path not in data]) and not job.model.is_graph:
        problem = f"`data` names {others[0]}, and this service takes {task.noun}s"
        raise Fault("invalid-data", problem, f"Give a file such as {task.data_file}")
    say(f"loading {os.path.basename(folder.weights)}")
    return make_suite(service, task.pipeline(folder, rule, service), data, say)


def encode(job: Job, service: Service, draft: ServiceDraft) -> Encoded:
    """In the task's first standard API."""
    texts = [item for item in draft.case.sample if not isinstance(item, Picture)]
    if draft.provenance and secrets_in_text(str(texts)):
        problem = f"{draft.provenance[0]} holds a credential, which would be stored"
        raise Fault("holds-credential", problem, "Take it out of the file")
    protocol, api = apis_for(service)[0]
    request = api.batch if api.batch and len(draft.case.sample) > 1 else api.request
    route = Route(api.paths[0], request, model=job.served_as.name)
    served = partial(task_of(service).served, service)
    return protocol.encode(
        draft.case, Target(job.served_as, service=service, route=route, served=served)
    )


def record_of(
    source: ServiceSource, service: Service, draft: ServiceDraft, part: Encoded
) -> CaseRecord:
    """Without its hashes."""
    return CaseRecord(
        inputs={"items": "data" if draft.provenance else "synthetic"},
        outputs={"answers": "computed"},
        tolerance={"answers": Tolerance(atol=service.bounds["float32"], measured=True)},
        verification="onnxruntime" if source.folder.is_onnx else "reference",
        exchanges=list(part.exchanges),
        files={},
        sources={},
        settings={},
        purpose=draft.case.purpose,
        provenance=draft.provenance,
        batch_axes=BatchAxes({"items": 0}, {"answers": 0}) if draft.grows else None,
    )
