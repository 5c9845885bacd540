"""`Check`: a run held to limits, for a gate in CI."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from diverse_tf.data.files.atomic import writing
from diverse_tf.errors import DiverseError, check_choice, checked_path
from diverse_tf.improving.record import Record
from diverse_tf.runs.baseline import comparability, setting_names
from diverse_tf.runs.limits import FAILING, Line, limits_in, validity
from diverse_tf.runs.named_figures import BY_GROUP, OfABetterModel, OfARun
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import stated_limits


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """It is true if everything `passed`. `check` of an `Audit` or an `Improvement` makes one."""

    _lines: tuple[Line, ...]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = [f"{'ok  ' if x.passed else 'FAIL'}  {x.check}. {x.message}" for x in self._lines]
        failed, count = sum(not line.passed for line in self._lines), len(lines)
        end = f"{failed} of {count} checks failed." if failed else f"All {count} checks passed."
        return "\n".join([*lines, "", end])

    @property
    def passed(self) -> bool:
        return all(line.passed for line in self._lines)

    @property
    def table(self) -> pd.DataFrame:
        """A row per check: whether it `passed`, a `message`, and any `value` and `limit`."""
        return pd.DataFrame(self._lines)

    def junit(self, path: str | os.PathLike[str]) -> None:
        """Write it as JUnit XML, which CI services show as test results."""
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
    run: Run | Record, given: Mapping[str, Any], baseline: Run | None, allow: str | Iterable[str]
) -> Check:
    """`given` has the limits under "max" and "min"."""
    codes = [allow] if isinstance(allow, str) else allow
    figures = OfARun(run) if isinstance(run, Run) else OfABetterModel(run)
    compared = [run, baseline] if isinstance(run, Run) and baseline else []
    known = [*FAILING, *setting_names(*compared)]
    allowed = [check_choice("caveat or setting that fails a check,", code, known) for code in codes]
    limits = limits_in(given, figures)
    if not limits and isinstance(run, Run) and not baseline:
        limits = stated_limits(run)[0]
    if not limits:
        raise DiverseError("Give a limit or more, such as --max ambiguity=0.1 (max=).")
    lines = [*validity(run, allowed, "the audit" if isinstance(run, Run) else "the search")]
    if isinstance(run, Run) and baseline:
        by_group = any(limit.figure.startswith(BY_GROUP) for limit in limits)
        lines += validity(baseline, allowed, "the baseline")
        lines.append(comparability(run, baseline, by_group, allowed))
    return Check(
        (*lines, *(limit.held(figures, OfARun(baseline) if baseline else None) for limit in limits))
    )


def _printable(text: str) -> str:
    """XML cannot hold control characters, even escaped."""
    return "".join(c if c.isprintable() else " " for c in text)
