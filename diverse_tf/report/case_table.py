"""Put the page's table of cases together, with the index that its script reads."""

from typing import Any

from diverse_tf.report import case_words
from diverse_tf.report.case_columns import Scores, figure_columns, score_word
from diverse_tf.report.case_details import (
    dissent_columns,
    features_of,
    pictures_of,
    reason_columns,
)
from diverse_tf.report.case_filters import filters_of, sorts_of
from diverse_tf.report.case_index import Index
from diverse_tf.report.referral import add_referral
from diverse_tf.runs.run import Run

_INDEXED_ROWS = 200_000
_STATIC_ROWS = 20  # for a reader without scripts


def case_table(run: Run) -> dict[str, Any]:
    """Return the template's values for the table of cases, with the JSON index for its script."""
    rows = run.by_interest[:_INDEXED_ROWS]
    # The user's id column, if any. Without one, a row goes by its number.
    ids = next(iter(run.annotations.ids.values()), None)
    id_word = "id" if ids else "row"
    scores = Scores.of(run)
    figures = figure_columns(run, scores)
    filters = [*filters_of(run)]
    features = {f"value {number}": each for number, each in enumerate(features_of(run, rows))}
    pictures = pictures_of(run, rows)

    index = Index([ids[row] if ids else str(row) for row in rows.tolist()])
    index.columns |= {key: column.cells.at(rows) for key, column in figures.items()}
    index.columns |= {f"filter {each.name}": each.cells.at(rows) for each in filters}
    index.columns |= {key: feature.cells for key, feature in features.items()}
    index.columns |= dict(reason_columns(run, rows)) | dict(dissent_columns(run, rows))
    if pictures:
        index.columns["image"] = pictures

    shown = {key: column.head for key, column in figures.items() if column.is_shown}
    quoted = [key for key, feature in features.items() if feature.is_text]
    # The download has a column for each grouping, in place of the one that joins them.
    downloaded = {f"filter {each.name}": each.label for each in filters if each.is_downloaded}
    downloaded |= {key: column.head for key, column in figures.items() if key != "group"}
    downloaded |= {
        key: each.name for key, each in features.items() if each.name not in run.annotations.groups
    }
    index.about = {
        "idHead": id_word.title(),
        "scoreWord": score_word(run),
        "shown": [*shown.items()],
        "downloaded": [*downloaded.items()],
        "numbers": [key for key, column in figures.items() if column.is_number],
        "quoted": quoted,
        "values": [(key, each.name) for key, each in features.items() if not each.is_text],
        "paragraphs": case_words.row_paragraphs(run),
        "filters": {each.name: each.options for each in filters},
        "sorts": sorts_of(run, figures, id_word),
    }
    referral = add_referral(run, rows, scores, index)
    text, indexed_rows = index.as_json()
    return {
        "index": text,
        "id_word": id_word,
        "score_word": score_word(run),
        "heads": [*shown.values()],
        "filters": filters,
        "sorts": index.about["sorts"],
        "legend": [*case_words.legend(run, figures, scores)],
        "list": case_words.about_the_list(run, scores),
        "indexed": indexed_rows,
        "left_out": run.summary["rows"]["test"] - indexed_rows,
        "has_text": bool(quoted),
        "with_values": min(
            (each.cells.count_texts(indexed_rows) for each in features.values()), default=0
        ),
        "with_pictures": pictures.count_texts(indexed_rows) if pictures else None,
        "with_reasons": len(run.page_reasons.get("rows", ())),
        "plain": [
            {
                "id": row_id,
                "cells": [index.columns[key].text(position) for key in shown],
                "quotes": [index.columns[key].text(position) for key in quoted],
            }
            for position, row_id in enumerate(index.ids[:_STATIC_ROWS])
        ],
        "referral": referral,
    }
