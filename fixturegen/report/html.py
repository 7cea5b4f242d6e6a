"""The HTML report: one page that needs no other file, and a script only to filter."""

import base64
import hashlib
import json
import math
from collections.abc import Iterator
from html import escape
from pathlib import Path
from string import Template

from fixturegen.core.outcome import SUCCESSES, Outcome, Report
from fixturegen.core.sample import Item, Items, Pair, Picture, Prompt, Row
from fixturegen.core.secrets import masked
from fixturegen.core.tolerance import Mismatch
from fixturegen.core.wording import counted, first_few
from fixturegen.report.console import printable
from fixturegen.report.groups import FEW, failure_groups, note_groups, with_run_error

_ORDER = ("failed", "unsupported", "xfailed", "skipped", "built", "passed", "unchanged")
_OPENED = 10  # failures; laying out thousands of open ones would be slow
_MODELS_NAMED = 4
_HEIGHT = 100
_ITEMS_SHOWN, _ITEM_CHARACTERS = 4, 2000
_PICTURE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/bmp")
_PICTURE_BYTES = 16 * 2**20  # of a whole page


def html_report(report: Report, verb: str) -> str:
    page, style, script = (
        Path(__file__).with_name(f"page.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    outcomes = sorted(with_run_error(report), key=_rank)
    statuses = [outcome.status for outcome in outcomes]
    return Template(page).substitute(
        verb=_text(verb),
        verdict="passed" if report.ok else "failed",
        policy=f"default-src 'none'; img-src data:; style-src {_source(style)}; "
        f"script-src {_source(script)}",
        style=style,
        script=script,
        statuses="".join(
            f'<label class="{status}"><input type="checkbox" value="{status}" checked>'
            f" {statuses.count(status):,} {status}</label>"
            for status in _ORDER
            if status in statuses
        ),
        warnings="".join(_warning(text) for text in report.warnings),
        results="\n".join(_sections(outcomes)),
    )


def _sections(outcomes: list[Outcome]) -> Iterator[str]:
    exhibits = _Exhibits()
    for at, group in enumerate(failure_groups(outcomes)):
        # One failure shows what its group is about, so the others start folded.
        rows = [
            _row(one, at < _OPENED and one is group.outcomes[0], exhibits.of(one.items))
            for one in group.outcomes
        ]
        if len(rows) > 1 or group.cause:
            models = first_few(group.models, _MODELS_NAMED)
            where = f"{counted(len(rows), 'failure')} in <bdi>{_text(models)}</bdi>"
            title = _text(_diagnosed(group.outcomes[0]) or group.cause or ", ".join(group.labels))
            if diagnosis := group.outcomes[0].details.get("diagnosis"):
                title = f"<mark>{_text(diagnosis)}</mark> {title}"
            heading = f"<hgroup><h2>{title}</h2><p>{where}</p></hgroup>"
            rows = [f"<section>{heading}", *_folded(rows, FEW), "</section>"]
        yield from rows
    for alike in note_groups(outcomes):
        rows = [_row(outcome, False) for outcome in alike]
        first = alike[0]
        if len(rows) > FEW and (first.message or first.notes or first.warnings):
            rows = ['<section class="remarks">', *_folded(rows, 1), "</section>"]
        yield from rows


def _diagnosed(outcome: Outcome) -> str:
    """The line that tells a named mistake and its extent."""
    cause, first = outcome.details.get("cause"), outcome.message.partition("\n")[0]
    return first if cause and "diagnosis" in outcome.details and first.startswith(cause) else ""


def _folded(rows: list[str], in_sight: int) -> list[str]:
    if len(rest := rows[in_sight:]) < 2:
        return rows
    summary = f"<summary>{len(rest):,} more like {'these' if in_sight > 1 else 'this'}</summary>"
    return [*rows[:in_sight], f'<details class="more">{summary}', *rest, "</details>"]


def _source(inline: str) -> str:
    """What lets this one style or script through the content security policy."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


def _rank(outcome: Outcome) -> tuple[bool, int, bool]:
    plain = outcome.status in SUCCESSES and not outcome.warnings
    return plain, _ORDER.index(outcome.status), outcome.id != "(run)"


def _text(line: str) -> str:
    return escape(printable(line))


def _warning(text: str) -> str:
    return f'<span class="warning">warning: {_text(text)}</span>'


class _Exhibits:
    """What a service was sent, with as many pictures as a page should hold."""

    def __init__(self) -> None:
        self._room = _PICTURE_BYTES

    def of(self, items: Items) -> str:
        shown = [f"<blockquote>{self._item(item)}</blockquote>" for item in items[:_ITEMS_SHOWN]]
        if len(items) > _ITEMS_SHOWN:
            shown.append(f"<small>and {len(items) - _ITEMS_SHOWN:,} more</small>")
        return f'<div class="items">{"".join(shown)}</div>' if shown else ""

    def _item(self, item: Item) -> str:
        match item:
            case Picture():
                return self._picture(item)
            case Pair():
                return _fields([("query", item.query), ("document", item.document)])
            case Row():
                cells = item.cells.items()
                return _fields(
                    [(k, json.dumps(v, ensure_ascii=False, default=str)) for k, v in cells]
                )
            case Prompt() if item.turns:
                return _fields([(t.get("role", ""), t.get("content", "")) for t in item.turns])
            case Prompt():
                return _passage(item.text)
        return _passage(item)

    def _picture(self, picture: Picture) -> str:
        name = _text(picture.name)
        caption = f"<small>{name}, {len(picture.data):,} bytes</small>"
        if picture.media_type not in _PICTURE_TYPES or len(picture.data) > self._room:
            return caption
        self._room -= len(picture.data)
        data = base64.b64encode(picture.data).decode()
        return f'<img alt="{name}" src="data:{picture.media_type};base64,{data}">{caption}'


def _passage(text: str) -> str:
    text = masked(text)
    rest = len(text) - _ITEM_CHARACTERS
    lines = "\n".join(map(_text, text[:_ITEM_CHARACTERS].split("\n")))
    remark = f"and {rest:,} more characters" if rest > 0 else "blank" * (not text.strip())
    return f"<bdi>{lines}</bdi>" + (f" <small>({remark})</small>" if remark else "")


def _fields(pairs: list[tuple[str, str]]) -> str:
    rows = "".join(f"<dt>{_text(name)}<dd>{_passage(value)}" for name, value in pairs)
    return f"<dl>{rows}</dl>"


def _row(outcome: Outcome, opened: bool, items: str = "") -> str:
    head = f'<b>{outcome.status}</b> <bdi class="id">{_text(outcome.id)}</bdi>'
    if outcome.label:
        head += f" <code>{_text(outcome.label)}</code>"
    lines = [line for text in (outcome.message, *outcome.notes) for line in text.split("\n")]
    if purpose := str(outcome.details.get("purpose") or ""):
        head += f'<p class="purpose">{_text(purpose)}</p>'
    # A message may repeat them, for readers of the console.
    above = purpose, outcome.details.get("cause"), _diagnosed(outcome)
    lines = [line for line in lines if line not in above]
    body = [f"<span>{_text(line)}</span>" for line in lines if line]
    body += map(_warning, outcome.warnings)
    head += "".join(body[:1])  # the first line shows even while the rest is folded
    rest = "".join(
        [items, *body[1:], *(_figure(found) for found in outcome.mismatches if found.count)]
    )
    if not rest:
        return f'<div class="row {outcome.status}"><header>{head}</header></div>'
    attributes = f'class="row {outcome.status}"{" open" if opened else ""}'
    return f"<details {attributes}><summary>{head}</summary>{rest}</details>"


def _figure(found: Mismatch) -> str:
    rows = "".join(
        f"<tr><td>{list(sample.index)}<td>{_text(sample.expected)}<td>{_text(sample.actual)}"
        for sample in found.samples
    )
    worst = f", worst {len(found.samples)} shown" if found.count > len(found.samples) else ""
    return (
        f"<figure><figcaption><bdi>{_text(found.tensor)}</bdi>: {found.count:,} of"
        f" {found.size:,} beyond the tolerance{worst}</figcaption>"
        f"<table><tr><th>index<th>expected<th>actual{rows}</table>{_plot(found)}</figure>"
    )


def _plot(found: Mismatch) -> str:
    """A bar for each slice of the flattened tensor, as high as its largest error."""
    if found.size == 1:
        return ""
    top = max(filter(math.isfinite, found.profile), default=0.0)
    bars = {"finite": "", "infinite": ""}
    for at, error in enumerate(found.profile):
        if error:
            finite = math.isfinite(error)
            height = max(3, round(error / top * _HEIGHT)) if finite else _HEIGHT
            bars["finite" if finite else "infinite"] += f"M{at}.05 {_HEIGHT}v-{height}h.9v{height}z"
    legend = [f"error, up to {top:.3g}"] if top else []
    legend += ["<i>error without a size (NaN, infinity or text)</i>"] if bars["infinite"] else []
    paths = "".join(f'<path class="{kind}" d="{path}"/>' for kind, path in bars.items() if path)
    return (
        f'<div class="plot"><small>{"; ".join(legend)}</small>'
        f'<svg viewBox="0 0 {len(found.profile)} {_HEIGHT}" preserveAspectRatio="none" role="img"'
        f' aria-label="Where the error lies">{paths}</svg><div class="axis"><small>0</small>'
        f"<small>position in the flattened tensor</small><small>{found.size - 1:,}</small>"
        "</div></div>"
    )
