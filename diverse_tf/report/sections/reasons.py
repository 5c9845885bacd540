"""Show the test rows one by one, with the reasons that a review has found for them."""

import base64
import hashlib
import re
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from diverse_tf.report.case_table import case_table
from diverse_tf.report.sections.section import Section
from diverse_tf.runs.run import Run, other_members

_FOR_READERS = re.compile(r"^\s*//.*\n|^\s+", re.MULTILINE)  # lines of comment, and indentation


class CasesSection(Section):
    """Holds the table of cases, and the choice of which to refer to a person."""

    anchor = "cases"
    title = "Which cases"

    def values(self, run: Run, with_rows: bool) -> dict[str, Any] | None:
        """Return the table of cases and its script, or None if there is no other model to show."""
        if not with_rows:
            return {"cases": None}  # the template then says that they are left out
        # A cross-validated run keeps the figures of single rows in a step of their own.
        run = run.by_row
        if not (other_members(run.summary) or run.summary["changes"] or run.retrained):
            return None
        table = case_table(run)
        names = ["cases.js"]
        if table["referral"]:
            names.append("referral.js")
        names.append("links.js")
        templates = files("diverse_tf.report").joinpath("templates")
        script = "\n".join(templates.joinpath(name).read_text("utf-8") for name in names)
        script = _FOR_READERS.sub("", script)
        return {
            "cases": table,
            "summary": run.summary,
            "script": script,
            # The page's policy lets this script run, and no other.
            "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        }

    def links(self, values: Mapping[str, Any]) -> dict[str, str]:
        if not (table := values["cases"]):
            return {}
        referral = {"referral": "Refer cases to a person"} if table["referral"] else {}
        return referral | super().links(values)
