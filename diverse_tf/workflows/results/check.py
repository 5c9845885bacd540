"""`Check` holds a run to limits, for a gate in CI."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from diverse_tf.data.files.atomic import writing
from diverse_tf.errors import DiverseError, check_choice, checked_path
from diverse_tf.improving.record import Record
from diverse_tf.report.words.limits import check_line
from diverse_tf.runs.baseline import comparability, setting_names
from diverse_tf.runs.limits import FAILED, MET, UNDECIDED, Line, limits_in
from diverse_tf.runs.named_figures import BY_GROUP, RecordFigures, RunFigures
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import judge_limits
from diverse_tf.runs.validity import FAILING, validity

_MARKS = {MET: "ok  ", FAILED: "FAIL", UNDECIDED: "UNDECIDED"}


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """A check is true if everything `passed`. `Audit.check` and `Improvement.check` make one."""

    _lines: tuple[Line, ...]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = [f"{_MARKS[line.status]}  {line.check}. {line.message}" for line in self._lines]
        counts = Counter(line.status for line in self._lines)
        conclusion = f"{counts[FAILED]} of {len(lines)} checks failed."
        if self.passed:
            conclusion = f"All {len(lines)} checks passed."
        elif counts[UNDECIDED]:
            conclusion += f" {counts[UNDECIDED]} could not be decided, which does not pass either."
        return "\n".join([*lines, "", conclusion])

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return all(line.passed for line in self._lines)

    @property
    def table(self) -> pd.DataFrame:
        """A row per check: whether it `passed`, a `message`, any `value` and `limit`, and its
        `status`: "met", "failed" or "undecided"."""
        return pd.DataFrame(self._lines)

    def junit(self, path: str | os.PathLike[str]) -> None:
        """Write the checks as JUnit XML, which CI services show as test results."""
        failures = sum(not line.passed for line in self._lines)
        counts = {"tests": str(len(self._lines)), "failures": str(failures), "errors": "0"}
        root = ElementTree.Element("testsuites", counts)
        suite = ElementTree.SubElement(root, "testsuite", counts, name="diverse check")
        for line in self._lines:
            name, message = (_printable(text) for text in (line.check, line.message))
            case = ElementTree.SubElement(suite, "testcase", classname="diverse", name=name)
            if not line.passed:
                ElementTree.SubElement(case, "failure", message=message)
            ElementTree.SubElement(case, "system-out").text = message
        with writing(checked_path(path)) as partial:
            ElementTree.ElementTree(root).write(partial, "utf-8", xml_declaration=True)


def held_to_limits(
    run: Run | Record, bounds: Mapping[str, Any], baseline: Run | None, allow: str | Iterable[str]
) -> Check:
    """Check a run against the `bounds` under "max" and "min", or else against its own limits."""
    codes = [allow] if isinstance(allow, str) else allow
    figures = RunFigures(run) if isinstance(run, Run) else RecordFigures(run)
    compared = [run, baseline] if isinstance(run, Run) and baseline else []
    known = [*FAILING, *setting_names(*compared)]
    allowed = [check_choice("caveat or setting that fails a check,", code, known) for code in codes]
    limits = limits_in(bounds, figures)
    lines = [*validity(run, allowed, "the audit" if isinstance(run, Run) else "the search")]
    if not limits:
        if isinstance(run, Run) and not baseline and (limit_check := judge_limits(run, allowed)):
            return Check((*lines, *map(check_line, limit_check.lines)))
        raise DiverseError(f"Give a limit or more, such as --max {_example(run)} (max=).")
    if isinstance(run, Run) and baseline:
        by_group = any(limit.figure.startswith(BY_GROUP) for limit in limits)
        lines += validity(baseline, allowed, "the baseline")
        lines.append(comparability(run, baseline, by_group, allowed))
    lines += [
        limit.line_for(figures, RunFigures(baseline) if baseline else None) for limit in limits
    ]
    return Check(tuple(lines))


def _example(run: Run | Record) -> str:
    """Return a limit on a figure that this run has."""
    if isinstance(run, Record):
        return f"{run.summary['goal']}=0.1"
    return f"{run.rashomon_set.task.metrics[0]}=0.1"


def _printable(text: str) -> str:
    """Replace control characters by spaces, since XML cannot hold them, even escaped."""
    return "".join(char if char.isprintable() else " " for char in text)
