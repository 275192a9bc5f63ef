import random
import time

import pytest

from bouts.core.parallel import map_in_order, raise_if_cancelled


def test_keyboard_interrupt_cancels_the_other_threads():
    completed_indices = []

    def run_task(index):
        time.sleep(0.05)
        if index == 0:
            raise KeyboardInterrupt
        for _ in range(1000):
            raise_if_cancelled()
            time.sleep(0.01)
        completed_indices.append(index)

    with pytest.raises(KeyboardInterrupt):
        list(map_in_order(run_task, range(2), jobs=2))
    assert not completed_indices


def test_map_in_order_preserves_the_input_order():
    def return_after_delay(index):
        time.sleep(random.Random(index).random() / 200)
        return index

    assert list(map_in_order(return_after_delay, range(30), jobs=4)) == list(range(30))
