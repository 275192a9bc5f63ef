import pytest

import bouts
from tests.conftest import QUICK_SETTINGS


def test_labels_are_renamed_merged_and_ignored(activity_samples):
    settings = QUICK_SETTINGS | {
        "labels.rename.Sitting": "still",
        "labels.rename.lying": "still",
        "labels.ignore": "stairs",
    }
    model = bouts.train(activity_samples, evaluate=False, settings=settings)
    assert model.classes == ("running", "standing", "still", "walking")


def test_a_name_that_matches_no_label_gives_a_warning(activity_samples):
    settings = QUICK_SETTINGS | {"labels.ignore": "stares"}
    with pytest.warns(bouts.InputWarning, match="no such labels.*stares"):
        bouts.train(activity_samples, evaluate=False, settings=settings)
