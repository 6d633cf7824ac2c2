"""A collapse is caught and undone, and a feed of one class is none."""

from collections import Counter

import numpy as np
import pytest

from tests.speed import slow
from tests.world import scenes

RECKLESS = ("--lr", 3, "--clip-norm", 0)


def commonest_share(predictions):
    return Counter(predictions).most_common(1)[0][1] / len(predictions)


@pytest.mark.parametrize("batch_size", [32, slow(4)])
def test_a_collapse_is_warned_of_and_with_the_option_undone(attent, world, batch_size):
    images, flags = scenes(384), (*RECKLESS, "--batch-size", batch_size)
    warned = world.adapt(attent, images, *flags, method="tent")
    assert "collapsed onto a few classes" in attent.stderr
    assert commonest_share(warned.column("prediction")[-64:]) > 0.6

    undone = world.adapt(attent, images, *flags, "--on-collapse", "undo", method="tent")
    caught = (undone.column("collapsed", int, "steps").index(1) + 1) * batch_size
    after = slice(caught, caught + batch_size)
    assert undone.column("prediction", int)[after] == world.classes(images[after]).tolist()
    assert commonest_share(undone.column("prediction")[-64:]) < 0.4


@pytest.mark.slow
def test_watching_on_several_devices_changes_no_answer(attent, world, on_devices):
    images, flags = scenes(384), (*RECKLESS, "--batch-size", 32)
    alone = world.adapt(attent, images, *flags, method="tent")
    on_devices(4)
    warned, ignored = (
        world.adapt(attent, images, *flags, "--on-collapse", choice, method="tent")
        for choice in ("warn", "ignore")
    )
    assert ignored.column("prediction") == warned.column("prediction")
    assert ignored.result["collapses"] == 0
    assert warned.result["collapses"] == alone.result["collapses"] > 0


@pytest.mark.parametrize("batch_size", [32, 4])
@pytest.mark.slow
def test_a_feed_that_turns_to_one_class_for_good_is_no_collapse(attent, world, batch_size):
    images = np.concatenate([scenes(64), world.one_class(320)])
    flags = ("--lr", 0.003, "--batch-size", batch_size, "--on-collapse", "undo")
    run = world.adapt(attent, images, *flags, method="tent")
    assert commonest_share(run.column("prediction")[64:]) > 0.8
    assert run.result["collapses"] == 0
    assert "collapse" not in attent.stderr
