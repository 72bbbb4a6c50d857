"""Divide a dataset into the images to train on and those to validate on."""

import numpy as np

from vision.data.formats.draft import tally
from vision.data.formats.tree import UNSPLIT
from vision.data.records import Dataset, Split
from vision.errors import UserError


def training_splits(dataset: Dataset, seed: int, holdout: float) -> tuple[Split, Split, list[str]]:
    """Training and validation images, and notes. Without a validation split, the fraction `holdout` becomes one."""
    name = next((name for name in ("train", UNSPLIT, "val") if name in dataset.splits), None)
    if name is None:
        raise UserError(
            "The dataset has only a test split, which is never trained on. "
            "Give the folder that holds all the splits, or take 'test' out of the name."
        )
    pool = dataset.splits[name]
    has_objects = np.bincount(pool.owners()[~pool.ignored], minlength=len(pool)) > 0
    if not has_objects.any():
        raise UserError(
            f"The '{name}' split has no boxes to learn from (crowd and difficult ones do not count). "
            "Check that the labels were exported with the images."
        )
    if name == "train" and "val" in dataset.splits:
        val = dataset.splits["val"]
        train, notes = _without_copies(pool, val)
        return (
            train,
            val,
            notes + ["The validation split has no boxes, so its AP is undefined."] * bool(val.ignored.all()),
        )
    if len(pool) < 2:
        raise UserError("The dataset has one image, and training needs another for validation. Label more images.")

    order = np.random.default_rng(seed).permutation(len(pool))
    # Training gets the first image with boxes and validation the second, so that each has some if that is possible.
    reserved = order[has_objects[order]][:2]
    order = np.concatenate([reserved[1:], order[~np.isin(order, reserved)], reserved[:1]])
    count = min(max(round(holdout * len(pool)), 1), len(pool) - 1)
    train, val = pool.subset(order[count:]), pool.subset(order[:count])
    lacking = "training" if name == "val" else "validation"
    notes = [f"There is no {lacking} split, so {count} of the {len(pool)} images are held out by seed {seed}."]
    if len(reserved) < 2:
        notes.append("Only one image has boxes, so validation has none and its AP is undefined.")
    train, left_out = _without_copies(train, val)
    return train, val, notes + left_out


def _without_copies(train: Split, val: Split) -> tuple[Split, list[str]]:
    """Unless all are copies, which is a way to see whether a model can learn its images by heart."""
    copied = np.isin(train.digests, val.digests)
    kept = train.subset(np.flatnonzero(~copied))
    if not copied.any() or kept.ignored.all():
        return train, []
    names = [train.path(index).name for index in np.flatnonzero(copied).tolist()]
    return kept, tally("Training images left out as they are identical to validation images", names)
