"""An option is declared once. Its signature, help, check, flag and line in the docs follow."""

import inspect
import re
from dataclasses import MISSING, fields

import pytest

import diverse_tf as dv
from diverse_tf.cli import main
from diverse_tf.data.options import declared
from diverse_tf.search.cma_es import CmaEs
from diverse_tf.search.settings import Settings
from tests import option_table

OF_A_STUDY = ["audit", "flip", "forecast", "improve", "review", "sweep"]
VERBS = [
    *(getattr(dv, name) for name in (*OF_A_STUDY, "compare", "from_models")),
    *(getattr(dv.Study, name) for name in ("__init__", *OF_A_STUDY)),
]


@pytest.mark.parametrize("verb", VERBS, ids=lambda verb: verb.__qualname__)
def test_help_shows_each_option_with_its_default(verb):
    parameters, text = inspect.signature(verb).parameters, " ".join(verb.__doc__.split())
    for name, option in declared(verb.options).items():
        assert parameters[name].default == option.default and f"{name}: {option.help}" in text


@pytest.mark.parametrize("verb", VERBS, ids=lambda verb: verb.__qualname__)
def test_a_misspelt_option_is_refused_before_the_data_is_read(verb):
    names = declared(verb.options)
    name, goal = max(names, key=len), {"goal": "churn"} if "goal" in names else {}
    with pytest.raises(dv.DiverseError, match=f"Did you mean '{name}'"):
        verb(None, None, None, **{name[:-1]: 1}, **goal)


def test_a_bad_value_is_refused_before_the_data_is_read():
    for options in ({"epsilon": -1}, {"method": "ray"}, {"guards": "all"}, {"latent_dim": 0}):
        with pytest.raises(dv.DiverseError, match=next(iter(options))):
            dv.audit(None, None, **options)
    with pytest.raises(dv.DiverseError, match="Unknown goal None"):
        dv.improve(None, None)


def test_what_a_stored_run_lacks_counts_as_todays_default():
    defaults = {name: own.default for name, own in declared(dv.audit.options).items()}
    for field in (*fields(Settings), *fields(CmaEs)):
        assert field.default in (MISSING, (defaults | {"latent_dim": 8}).get(field.name))


@pytest.mark.parametrize("verb", ["audit", "compare", "forecast", "improve", "review", "sweep"])
def test_each_option_that_can_be_typed_has_a_flag(verb):
    options = declared(getattr(dv, verb).options)
    without = options.keys() - {flag.name for flag in main.commands[verb].params}
    assert without <= {"val_groups", "train_groups", "feature_names", "feature_groups"}


def test_the_tables_in_the_docs_are_up_to_date_and_list_each_option_once():
    text = option_table.PAGE.read_text("utf-8")
    assert text == option_table.page(), "run python -m tests.option_table"
    names = {name for verb in VERBS for name in declared(verb.options)}
    assert sorted(re.findall(r"^\| `(\w+)`", text, re.MULTILINE)) == sorted(names)


@pytest.mark.parametrize("verb", VERBS, ids=lambda verb: verb.__qualname__)
def test_each_help_text_fits_in_a_cell_of_a_table(verb):
    for name, option in declared(verb.options).items():
        assert re.fullmatch(r"[^|\n]+\.", option.help), name
