"""Each output's tolerance: the type's or a measured one, then data.json's, then the rules'."""

from collections.abc import Mapping, Sequence

import msgspec

from fixturegen.config.lookup import adjusted
from fixturegen.config.rules import Bound, ToleranceRule
from fixturegen.core import sniff
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault, unreadable
from fixturegen.core.limits import CONFIG_BYTES
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import Comparison, Tolerance, default_tolerance


class _Bounds(msgspec.Struct):
    rtol: Bound | None = None
    atol: Bound | None = None


class _DataJson(_Bounds):
    output_tolerances: dict[str, _Bounds] = msgspec.field(default_factory=dict)


def rules_in_data_json(path: str) -> tuple[ToleranceRule, ...]:
    try:
        with open(path, "rb") as file:
            data = file.read(CONFIG_BYTES + 1)
        sniff.require_content(path, data)
        # The name is common. A file this large, or one that is no object, is something else.
        if len(data) > CONFIG_BYTES or (text := data.decode("utf-8-sig")).lstrip()[:1] == "[":
            return ()
        own = msgspec.json.decode(text, type=_DataJson)
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        remedy = 'Save it as UTF-8 JSON, such as {"rtol": 0.001, "atol": 1e-5}'
        raise Fault("invalid-data-json", f"{path}: {error}", remedy) from error
    return tuple(
        ToleranceRule("**", output=name, rtol=bounds.rtol, atol=bounds.atol)
        for name, bounds in [(None, own), *own.output_tolerances.items()]
        if {bounds.rtol, bounds.atol} != {None}
    )


def tolerances(
    outputs: Tensors,
    rules: Sequence[ToleranceRule],
    varying: Mapping[str, Comparison],
    measured: Mapping[str, Tolerance] | None = None,
) -> dict[str, Tolerance]:
    found = {name: default_tolerance(tensor.type) for name, tensor in outputs.items()}
    found |= {
        name: limit
        for name, limit in (measured or {}).items()
        if name in found and name not in varying
    }
    found |= {
        name: replace(found[name], compare=varying[name]) for name in varying if name in found
    }
    return {name: adjusted(found[name], rules, name, outputs[name].type) for name in found}
