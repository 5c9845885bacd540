"""`python -m tests.option_table` writes the table of docs/reference/options.md from the declarations."""

import re
from pathlib import Path

import diverse_tf as dv
from diverse_tf.data.options import REQUIRED, declared
from diverse_tf.workflows.options import BoundOptions

PAGE = Path(__file__).parents[1] / "docs/reference/options.md"
VERBS = ("audit", "review", "forecast", "improve", "flip", "sweep", "compare")


def table():
    by_verb = {verb: declared(getattr(dv, verb).options) for verb in VERBS}
    lines = {}
    for name, option in (item for own in by_verb.values() for item in own.items()):
        verbs = [verb for verb in VERBS if name in by_verb[verb]]
        used = (
            "all"
            if name in declared(BoundOptions) or len(verbs) == len(VERBS)
            else ", ".join(verbs)
        )
        flag = f" (`{option.flags[0]}`)" if option.flags else "" if option.typed else " (no flag)"
        default = "" if option.default in (None, REQUIRED, ()) else f"`{option.default}`"
        lines.setdefault(name, f"| `{name}`{flag} | {default} | {used} | {option.help} |\n")
    return "| Option | Default | Verbs | Meaning |\n|---|---|---|---|\n" + "".join(lines.values())


if __name__ == "__main__":
    text = re.sub(r"\| Option \|.*\n(\|.*\n)*", lambda _: table(), PAGE.read_text("utf-8"), count=1)
    PAGE.write_text(text, "utf-8")
