"""Make the page's links: those that set its controls, and those that download a table.

A *target* is what follows the "#" of a link. It is a section's anchor, and may go on with the
values for that section's controls, as in "cases?contested=yes".
"""

import base64
import math
import re
from typing import Literal
from urllib.parse import urlencode

import numpy as np
import pandas as pd

from diverse_tf.analysis.changes import OVERALL
from diverse_tf.analysis.groups import JOINER, Grouping, crossings
from diverse_tf.data.tables import csv_text
from diverse_tf.runs.run import Run

Chance = Literal["likely", "possible", "unlikely"]
Change = Literal["changed", "unchanged", "up", "down"] | tuple[int, int]
Place = Literal["by luck", "could get in", "firmly on", "firmly off"]
Sort = Literal["change", "contested", "range", "rank", "highest", "lowest", "id"]
Strategy = Literal["least sure", "contested", "likely to change"]

_LINK = re.compile(r'<a((?: [^<>]*?)?) href="([^"]*)"([^>]*)>(.*?)</a>', re.DOTALL)
_ANCHOR = re.compile(r'<\w[^<>]*? id="([^"]*)"')


def to_cases(
    run: Run,
    *,
    group: tuple[str, str] | None = None,
    decision: int | None = None,
    wrong: bool | None = None,
    contested: bool | None = None,
    chance: Chance | None = None,
    place: Place | None = None,
    change: Change | None = None,
    sort: Sort | None = None,
) -> str:
    """Return the target of a link that shows just the cases which meet all these conditions.

    Args:
        group: a "grouping" and a "group", as in a line of `run.groups`.
        decision: the number of the model's decision.
        wrong: whether that decision differs from the true outcome.
        contested: whether some equally good model decides otherwise.
        chance: that a retraining changes the decision: 50% or more, 10% or more, or under 10%.
        place: under top k, how firmly the case is on or off the list.
        change: from an old version to a new one. A pair holds the numbers of the two decisions.
        sort: by default, the cases that change most come first.
    """
    values = {
        **(_group_values(run, *group) if group else {}),
        "decision": decision,
        "wrong": wrong,
        "contested": contested,
        "chance": chance,
        "place": place,
        "change": change,
        "sort": sort,
    }
    query = {name: control_value(value) for name, value in values.items() if value is not None}
    return f"cases?{urlencode(query)}"


def to_referral(run: Run, strategy: Strategy, share: float | None = None) -> str:
    """Return the target of a link that refers at most this `share` of the cases to a person.

    By default it is the share that is contested. Any other share is rounded down to a half percent.
    """
    percent = contested_percent(run) if share is None else 100 * share
    return f"referral?{urlencode({'way': strategy, 'limit': f'{percent:.10g}'})}"


def to_download(table: pd.DataFrame) -> str:
    """Return an address that holds the table as CSV, in which no text is a formula."""
    # The byte order mark tells a spreadsheet that the text is UTF-8.
    encoded = base64.b64encode(csv_text(table).encode("utf-8-sig")).decode()
    return f"data:text/csv;base64,{encoded}"


def control_value(value: object) -> str:
    """Return the text by which a link names an option of a control."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, tuple):
        return " to ".join(map(str, value))
    return str(value)


def contested_percent(run: Run) -> float:
    """Return the percentage of contested rows, rounded up by less than one row's worth."""
    is_contested = run.is_contested
    rows = len(is_contested)
    steps = 10 ** max(math.ceil(math.log10(rows)), 2)
    return 100 * -(-int(is_contested.sum()) * steps // rows) / steps


def group_columns(run: Run) -> list[Grouping]:
    """Return the groupings by a single column. The control for the k-th is named "group k"."""
    return run.groupings[: len(run.annotations.groups)]


def with_live_links(html: str, links_files: bool) -> str:
    """Return rendered HTML in which each link that would lead nowhere is plain text.

    A link to a file or a download stays only with `links_files`. The values for the controls move
    to the attribute `data-set`, so that the link finds its section without a script too.
    """
    anchors = set(_ANCHOR.findall(html))

    def live(link: re.Match[str]) -> str:
        before, address, after, text = link.groups()
        attributes = before + after
        if not address.startswith("#"):
            return link[0] if links_files else text
        anchor, has_values, values = address[1:].partition("?")
        if anchor not in anchors:
            return text
        if has_values:
            attributes += f' data-set="{values}"'
        return f'<a href="#{anchor}"{attributes}>{text}</a>'

    return _LINK.sub(live, html)


def _group_values(run: Run, grouping: str, group: str) -> dict[str, str]:
    """Return the value of each group column's control that together select a group."""
    if grouping == OVERALL and grouping not in run.annotations.groups:
        return {}
    # A name may itself hold the joiner, so the parts are read from one of the group's rows.
    codes, names = next((codes, names) for name, codes, names in run.groupings if name == grouping)
    row = np.argmax(codes == names.index(group))
    columns = group_columns(run)
    crossed = next(
        crossed
        for crossed in crossings([name for name, _, _ in columns])
        if JOINER.join(crossed) == grouping
    )
    return {
        f"group {number}": names[codes[row]]
        for number, (name, codes, names) in enumerate(columns)
        if name in crossed
    }
