from matplotlib.colors import rgb_to_hsv, to_rgb

from bouts.data.labels import NOT_WORN, UNKNOWN
from bouts.plotting.style import assign_colors


def test_only_reserved_labels_are_grey_and_they_do_not_shift_other_colors():
    behaviours = [f"label {index}" for index in range(40)]
    colors = assign_colors([NOT_WORN, *behaviours[:2], UNKNOWN, *behaviours[2:]])
    grey_labels = [label for label, color in colors.items() if rgb_to_hsv(to_rgb(color))[1] < 0.2]
    assert grey_labels == [UNKNOWN, NOT_WORN]
    assert {label: colors[label] for label in behaviours} == assign_colors(behaviours)
    assert len(set(colors.values())) == len(colors)
