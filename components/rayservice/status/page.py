"""A service's history as one HTML page, with no script and nothing to fetch. The tree's serializer escapes all text."""

from collections.abc import Iterator, Sequence
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from rayservice.model.fields import Document
from rayservice.model.text import printable

from .history import duration, facts, outcome, overview, title

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_OF_THE_OLD = ("recreating", "draining", "restarting")
"""The phases that act on the generation that served before."""
_KINDS = {
    "start": ("pulling", "gating", "warming", "adjusting", "restarting"),
    "watch": ("canary", "rolling", "switching", "baking"),
    "back": ("rolling-back", "returning", "reverting"),
}
_LEGEND = {
    "start": "starting and the gate",
    "watch": "taking traffic, and the bake",
    "back": "going back",
    "stop": "draining and stopping",
    "traffic": "share of the Service's traffic",
}
_MIN_LABELLED = 0.12


def page(name: str, attempts: Sequence[Document]) -> str:
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", f"History of {name}"),
        _tag("style", resources.files(__package__).joinpath("page.css").read_text("utf-8")),
    )
    legend = (_tag("li", _tag("i", css=kind), _tag("span", text)) for kind, text in _LEGEND.items())
    body = _tag(
        "body",
        _tag("h1", name),
        _tag("p", overview(attempts) if attempts else "No history yet. The next update begins it.", css="note"),
        _tag("nav", *map(_link, attempts)),
        _tag("ul", *legend, css="legend"),
        *map(_section, reversed(attempts)),
    )
    return f"<!doctype html>\n{tostring(_tag('html', head, body, lang='en'), 'unicode', method='html')}\n"


def _link(attempt: Document) -> Element:
    when = (attempt["began"] or "earlier").replace("T", " ")[5:16] if attempt["began"] else "earlier"
    parts = (_tag("b", title(attempt)), _tag("span", attempt["generation"]), _tag("span", when))
    return _tag("a", *parts, href=f"#attempt-{attempt['attempt']}", css=_state(attempt))


def _section(attempt: Document) -> Element:
    rows = [(_tag("dt", key), _tag("dd", value)) for key, value in facts(attempt)]
    if attempt["changes"]:
        rows.append((_tag("dt", "changes"), _tag("dd", *(_tag("code", line) for line in attempt["changes"]))))
    heading = _tag(
        "h2", _tag("b", title(attempt)), _tag("span", outcome(attempt)), _tag("time", attempt["began"] or "")
    )
    details = _tag("dl", *(cell for row in rows for cell in row))
    return _tag("section", heading, *_lanes(attempt), details, id=f"attempt-{attempt['attempt']}", css=_state(attempt))


def _state(attempt: Document) -> str:
    return "failed" if attempt["failure"] else "serving" if attempt["serving"] else str(attempt["outcome"])


def _lanes(attempt: Document) -> Iterator[Element]:
    """Draws one lane for each generation: the phases that acted on it, over its share of the traffic."""
    phases, new, old = attempt["phases"], attempt["generation"], attempt["previousGeneration"]
    if not phases:
        return
    splits: list[Document] = [{"start": 0, "shares": {old: 1} if old else {}}, *attempt["traffic"]]
    total = max(0.1, splits[-1]["start"], *(item["start"] + (item["seconds"] or 0) for item in phases))
    for generation in dict.fromkeys(filter(None, (old, new))):
        bars = [
            _phase(item, total)
            for item in phases
            if generation == (old if old and item["phase"] in _OF_THE_OLD else new)
        ]
        for split, end in zip(splits, [*(item["start"] for item in splits[1:]), total], strict=True):
            if share := split["shares"].get(generation):
                style = f"{_placed(split['start'], end - split['start'], total)};height:{share:.0%}"
                bars.append(_tag("i", css="traffic", style=style, title=f"{share:.0%} of the traffic"))
        yield _tag("div", _tag("code", generation), _tag("div", *bars, css="track"), css="lane")
    ticks = (_tag("span", duration(total * quarter / 4) if quarter else "0") for quarter in range(5))
    yield _tag("div", _tag("span"), _tag("div", *ticks, css="axis"), css="lane")


def _phase(item: Document, total: float) -> Element:
    seconds, text = item["seconds"] or 0, f"{item['phase']} {duration(item['seconds'])}"
    kind = next((kind for kind, phases in _KINDS.items() if item["phase"] in phases), "stop")
    label = text if seconds / total >= _MIN_LABELLED else ""
    return _tag("span", label, css=f"phase {kind}", style=_placed(item["start"], seconds, total), title=text)


def _placed(start: float, seconds: float, total: float) -> str:
    return f"left:{start / total:.2%};width:{seconds / total:.2%}"


def _tag(tag: str, /, *content: Element | str, css: str = "", **attributes: str) -> Element:
    element = Element(tag, {**({"class": css} if css else {}), **attributes})
    element.text = printable("".join(item for item in content if isinstance(item, str)))
    element.extend(item for item in content if not isinstance(item, str))
    return element
