from typing import get_type_hints

import numpy as np
import pytest

from tinylip.errors import InputError
from tinylip.lipreading import Options, train
from tinylip.lipreading.runs.options import storable
from tinylip.training.phase import Settings


def test_every_setting_is_an_option_of_the_same_type():
    assert get_type_hints(Settings).items() <= get_type_hints(Options).items()


def test_options_are_stored_as_plain_json_values():
    stored = storable({"words": "yes", "box": (1, 2, 3, 4), "seed": np.int64(3), "lr": None})
    assert stored == {"seed": 3, "box": [1, 2, 3, 4], "words": ["yes"]}
    assert type(stored["seed"]) is int


def test_a_misspelled_or_mistyped_option_is_refused_before_the_data_is_read():
    with pytest.raises(TypeError, match="no option epoch"):
        train("nowhere", epoch=3)
    with pytest.raises(InputError, match="epochs cannot be '3'"):
        train("nowhere", epochs="3")
