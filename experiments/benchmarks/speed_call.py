"""Call a verb from Python as a user would, with the arguments of its command in `speed.py`."""

import sys
from typing import Any

import pandas as pd
import skops.io

import diverse_tf as dv


def main(verb: str, model_file: str, table_file: str, *flags: str) -> None:
    model = skops.io.load(model_file, trusted=skops.io.get_untrusted_types(file=model_file))
    table = pd.read_csv(table_file)
    pairs = [flag.removeprefix("--").split("=") for flag in flags]
    options: dict[str, Any] = {
        name: int(text) if text.isdecimal() else text for name, text in pairs
    }
    part = table.pop(options.pop("split"))
    options["ids"] = options.pop("id")
    options["groups"] = [text for name, text in pairs if name == "group"] or None
    for name in ("group", "out"):  # a notebook's call writes no folder
        options.pop(name, None)
    splits = (table[part == name] for name in ("train", "val", "test"))
    print(getattr(dv, verb)(model, *splits, **options))


if __name__ == "__main__":
    main(*sys.argv[1:])
