"""A function's hashes cover the user's own code and settings, and no library's state."""

import os
import sys
import types

import pytest
import torch

from diverse_tf.retraining.digests import digests


def digests_of(source, **names):
    exec(source, names := {"__name__": "theirs", **names})
    return lambda: digests(refit=names["refit"])


@pytest.mark.parametrize(
    "source",
    [
        "import sys\ndef refit(): return 'ipykernel' in sys.modules",
        "from sys import modules as loaded, path\ndef refit(): return loaded, path",
        "from os import environ\ndef refit(): return environ.get('HOME')",
    ],
)
def test_the_state_of_a_library_does_not_count(source, monkeypatch):
    # As in a notebook, which puts functions of its own into `sys`.
    monkeypatch.setattr(sys, "excepthook", lambda *_: None)
    hashed = digests_of(source)
    before = hashed()
    monkeypatch.setitem(sys.modules, "newcomer", types.ModuleType("newcomer"))
    monkeypatch.setitem(os.environ, "NEWCOMER", "1")
    sys.path.append("newcomer")
    after = hashed()
    sys.path.remove("newcomer")
    assert after == before and len(before) < 8


@pytest.mark.parametrize("is_installed", [False, True])
def test_a_library_is_known_wherever_it_is_installed(is_installed, tmp_path):
    (tmp_path / "trainer.py").write_text("CALLS = []\ndef fit(): CALLS.append(1)\n")
    if is_installed:
        (tmp_path / "trainer-1.0.dist-info").mkdir()
        (tmp_path / "trainer-1.0.dist-info" / "RECORD").write_text("trainer.py,,\n")
    exec(compile((tmp_path / "trainer.py").read_text(), tmp_path / "trainer.py", "exec"), own := {})
    hashed = digests_of("def refit(): fit()", fit=own["fit"])
    before = hashed()
    own["fit"]()
    assert (hashed() == before) == is_installed


class Settings(dict):
    __getattr__ = dict.__getitem__


class Unbuilt:
    def state_dict(self):
        raise RuntimeError("Not built yet")


def holding_itself(rate):
    settings = {"rate": rate}
    settings["all"] = [settings]
    return settings


@pytest.mark.parametrize(
    "make",
    [
        holding_itself,
        lambda rate: Settings(rate=rate),
        lambda rate: [Unbuilt(), rate],
        lambda rate: (rate * torch.eye(3)).to_sparse(),
    ],
)
def test_an_awkward_value_still_tells_two_settings_apart(make):
    first, same, other = (
        digests_of("def refit(): return SETTINGS", SETTINGS=make(rate))() for rate in (1, 1, 2)
    )
    assert first == same != other
