"""`python -m tests.option_table` writes the tables of docs/reference/options.md."""

from pathlib import Path

import diverse_tf as dv
from diverse_tf.data.options import REQUIRED, declared
from diverse_tf.workflows import options

PAGE = Path(__file__).parents[1] / "docs/reference/options.md"
MARKER = "<!-- `python -m tests.option_table` writes the rest of this page. -->\n"
VERBS = ("audit", "review", "forecast", "improve", "flip", "sweep", "compare")
# An option is listed under the first heading whose declarations have it.
SECTIONS = {
    "Data": [options.DataOptions],
    "Decisions": [options.DecisionOptions],
    "Model output": [options.OutputOptions],
    "General": [options.RunOptions, options.GuardsOption, options.OutOption],
    "Search": [options.SearchOptions, options.EffortOptions],
    "Feature ranking": [options.RankingOptions],
    "Retraining": [options.RefitOptions],
    "Keras training recipe": [options.RecipeOptions],
    "Reviews": [options.ReviewOptions],
    "Better models": [options.ImproveOptions],
    "Sweeps": [options.SweepOptions],
    "Comparisons": [options.CompareOptions],
}


def verbs_of(name):
    verbs = [verb for verb in VERBS if name in declared(getattr(dv, verb).options)]
    return "all" if len(verbs) == len(VERBS) else ", ".join(verbs)


def table(listed):
    """Return the table of these options. Commands that all of them share stand above it."""
    rows = [["Option", "Default", "Meaning", "Commands"]]
    for name, option in listed.items():
        flag = f" (`{option.flags[0]}`)" if option.flags else "" if option.typed else " (no flag)"
        default = "" if option.default in (None, REQUIRED, ()) else f"`{option.default}`"
        rows.append([f"`{name}`{flag}", default, option.help, verbs_of(name)])
    opening = ""
    if len({row[-1] for row in rows[1:]}) == 1:
        opening = f"Commands: {rows[1][-1]}.\n\n"
        rows = [row[:-1] for row in rows]
    header, *lines = (f"| {' | '.join(row)} |\n" for row in rows)
    return "".join([opening, header, "|---" * len(rows[0]) + "|\n", *lines])


def page():
    """Return the page's text down to the marker, followed by today's tables."""
    parts = [PAGE.read_text("utf-8").partition(MARKER)[0] + MARKER]
    seen = set()
    for heading, kinds in SECTIONS.items():
        in_section = {name: own for kind in kinds for name, own in declared(kind).items()}
        listed = {name: own for name, own in in_section.items() if name not in seen}
        seen |= listed.keys()
        parts.append(f"### {heading}\n\n{table(listed)}")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
