import json

import keras

from diverse_tf.film import layer
from tests.released import surface

RELEASED = json.loads(surface.RECORD.read_bytes())
FLAGS = {name: facts for name, facts in RELEASED.items() if " " in name}


def _is_of_keras(name):
    """Whether a layer of ours inherits that member, which differs between versions of Keras."""
    *_, owner, member = name.split(".")
    kind = getattr(layer, owner, None)
    if not (isinstance(kind, type) and issubclass(kind, keras.Layer)):
        return False
    ours = [base for base in kind.__mro__ if base.__module__.startswith("diverse_tf")]
    return not any(member in vars(base) for base in ours)


def test_every_released_name_takes_its_arguments_as_it_did():
    today = dict(surface.names())
    for name in RELEASED.keys() - FLAGS.keys():
        if _is_of_keras(name):
            continue
        # What stood behind **roles is now spelt out.
        released, now = [own for own in RELEASED[name] if own[1] != "VAR_KEYWORD"], today[name]
        by_position = [argument for argument in released if argument[1] != "KEYWORD_ONLY"]
        assert now[: len(by_position)] == by_position, name
        assert all(argument in now for argument in released), name
        added = [argument for argument in now if argument not in released]
        assert all(default or kind == "VAR_KEYWORD" for _, kind, default in added), name


def test_every_released_flag_means_what_it_did():
    today = dict(surface.flags())
    assert {name: today.get(name) for name in FLAGS} == FLAGS
    commands = {name.split()[0] for name in FLAGS}
    added = {k: v for k, v in today.items() if k not in FLAGS and k.split()[0] in commands}
    assert not [name for name, (_, required, *_) in added.items() if required]
