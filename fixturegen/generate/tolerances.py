"""Each output's tolerance: the type's or a measured one, then data.json's, then the rules'."""

from collections.abc import Mapping, Sequence
from itertools import product

import msgspec

from fixturegen.config.lookup import adjusted
from fixturegen.config.rules import Bound as Number
from fixturegen.config.rules import ToleranceRule
from fixturegen.core import files as file_kinds
from fixturegen.core.errors import Fault, unreadable
from fixturegen.core.limits import CONFIG_BYTES
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import Bound, Comparison, Tolerance, default_tolerance


class _Bounds(msgspec.Struct):
    rtol: Number | None = None
    atol: Number | None = None


class _DataJson(_Bounds):
    output_tolerances: dict[str, _Bounds] = msgspec.field(default_factory=dict)


class _Float32Rule(ToleranceRule, frozen=True):
    """A data.json says how far float32 engines differ, and tightens no coarser precision."""


def rules_in_data_json(path: str) -> tuple[ToleranceRule, ...]:
    try:
        with open(path, "rb") as file:
            data = file.read(CONFIG_BYTES + 1)
        file_kinds.require_content(path, data)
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
        _Float32Rule("**", output=name, rtol=bounds.rtol, atol=bounds.atol)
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
    found |= {name: limit for name, limit in (measured or {}).items() if name in found}
    found |= {
        name: replace(found[name], compare=varying[name]) for name in varying if name in found
    }
    for rule, name in product(rules, found):
        before, after = found[name], adjusted(found[name], [rule], name, outputs[name].type)
        if isinstance(rule, _Float32Rule) and after != before:
            half, int8 = (_at_least(bound, after) for bound in (before.float16, before.int8))
            after = replace(after, float16=half, int8=int8)
        found[name] = after
    return found


def _at_least(bound: Bound | None, least: Tolerance) -> Bound | None:
    return bound and replace(
        bound,
        rtol=max(bound.rtol, least.rtol),
        atol=max(bound.atol, least.atol),
        columns=tuple(max(atol, min(least.columns, default=least.atol)) for atol in bound.columns),
        max_gain=bound.max_gain and max(bound.max_gain, least.rtol),
    )
