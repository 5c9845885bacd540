"""Run the code blocks of a page."""

import re
import shlex
from pathlib import Path

from tests.cli.test_commands import diverse

ROOT = Path(__file__).parents[2]


def run_examples(page, names, section=None):
    text = (ROOT / page).read_text(encoding="utf-8")
    text = text.partition(f"\n## {section}\n")[2].partition("\n## ")[0] if section else text
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(code, names)
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            if program == "diverse" and arguments[0] != "demo":  # the demo has its own test
                done = diverse(*arguments)
                assert done.exit_code == 0, (line, done.output)
    return names
