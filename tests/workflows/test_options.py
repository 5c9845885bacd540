"""An option's argument, its field, its flag and its line in the docs agree."""

import inspect
import re
from dataclasses import MISSING, fields
from pathlib import Path

import pytest

import diverse_tf as dv
from diverse_tf.cli import main
from diverse_tf.data.roles import Roles
from diverse_tf.models.keras.model import KerasReader
from diverse_tf.ranking.members import FeatureOptions
from diverse_tf.search.cma_es import CmaEs
from diverse_tf.search.settings import Settings

DOCS = Path(__file__).parents[2] / "docs"
WITHOUT_A_FLAG = {"val_groups", "train_groups", "feature_names", "feature_groups"}


def options_of(verb):
    parameters = inspect.signature(verb).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def test_each_option_of_audit_is_a_field_with_the_same_default():
    kinds = KerasReader, Roles, FeatureOptions, Settings, CmaEs
    declared = {
        f.name: f.default for kind in kinds for f in fields(kind) if f.default is not MISSING
    }
    options = options_of(dv.audit) | {"latent_dim": 8}  # None leaves it to a ModulatedModel
    del options["out"], options["progress"]
    assert options == {name: declared.get(name, MISSING) for name in options}


@pytest.mark.parametrize("verb", ["audit", "compare", "forecast", "improve", "review"])
def test_each_has_a_flag_with_the_same_default(verb):
    flags = {flag.name: flag.to_info_dict()["default"] for flag in main.commands[verb].params}
    options = options_of(getattr(dv, verb)) | ({"latent_dim": 8} if verb == "audit" else {})
    assert options.keys() - flags.keys() == WITHOUT_A_FLAG & options.keys()
    for name in options.keys() & flags.keys() - {"goal"}:
        assert str(flags[name]) == str(options[name]), name


def test_compare_gives_the_shared_options_the_defaults_of_audit():
    of_audit, own = options_of(dv.audit), {"reference", "alpha", "score", "epsilon"}
    shared = {name: value for name, value in options_of(dv.compare).items() if name not in own}
    assert shared.items() <= of_audit.items()


def test_forecast_gives_the_shared_options_the_defaults_of_audit():
    own = {"retrainings", "epochs", "batch_size", "patience", "learning_rate", "resample"}
    shared = {name: value for name, value in options_of(dv.forecast).items() if name not in own}
    assert shared.items() <= options_of(dv.audit).items()


def test_improve_gives_the_shared_options_the_defaults_of_audit():
    own = {"goal", "previous", "strengths", "train_groups", "guards"}
    shared = {name: value for name, value in options_of(dv.improve).items() if name not in own}
    assert shared.items() <= options_of(dv.audit).items()


def test_review_gives_each_option_the_default_of_its_verb():
    theirs = options_of(dv.audit) | options_of(dv.forecast) | options_of(dv.improve)
    assert {
        k: v for k, v in options_of(dv.review).items() if k not in ("name", "goals", "guards")
    }.items() <= theirs.items()


def test_the_docs_name_each_option_without_a_flag():
    text = (DOCS / "auditing.md").read_text("utf-8").partition("## Options")[2].partition("|")[0]
    flags = {flag.name: flag.opts for flag in main.commands["audit"].params}
    for name in options_of(dv.audit):
        if f"--{name.replace('_', '-')}" not in flags.get(name, ()):
            assert f"`{name}`" in text and all(f"`{flag}`" in text for flag in flags.get(name, ()))


def test_the_docs_list_each_option_of_audit():
    section = (DOCS / "auditing.md").read_text("utf-8").partition("## Options")[2]
    cells = re.findall(r"^\|(.*?)\|", section.partition("\n## ")[0], re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", "".join(cells))) == options_of(dv.audit).keys()
