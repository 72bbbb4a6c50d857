"""Divide a dataset into the images to train on and those to validate on."""

import os
from dataclasses import dataclass

import numpy as np

from vision.data.checks.images import digest
from vision.data.formats.raw import tally
from vision.data.formats.tree import UNSPLIT
from vision.data.holdout import hold_out
from vision.data.records import Dataset, Split
from vision.errors import UserError
from vision.structures import SplitRecord

_NO_RECORD = SplitRecord(np.zeros(0, np.int64), np.zeros(0, np.int64))


@dataclass(frozen=True)
class TrainingSplits:
    train: Split
    val: Split
    record: SplitRecord  # for the model file
    notes: list[str]


def training_splits(dataset: Dataset, holdout: float, earlier: SplitRecord | None = None) -> TrainingSplits:
    """The images of a run. None that it trains on is in the validation or the test split, under any name.

    Args:
        dataset: with its training and validation splits, as far as it has them.
        holdout: the share to hold out if there is no validation split.
        earlier: the record of the model that the run starts from. What that was trained on is never validated on.
    """
    earlier, name = earlier or _NO_RECORD, pool_name(dataset)
    pool, notes = without_test_images(dataset.splits[name], dataset)
    val = dataset.splits.get("val") if name == "train" else None

    if val is not None and is_copied_in(pool, val):
        notes.append("The training images are copies of the validation images, so the data counts as unsplit.")
        val = None
    if val is None:
        train, val = _held_out(pool, dataset, holdout, earlier, notes)
    else:
        train, val = pool, _unseen(val, earlier, notes)

    copies = np.isin(train.digests, val.digests)
    train = _without(train, copies, "Training images left out as they are identical to validation images", notes)
    if not val.with_objects().any():
        notes.append("The validation images have no boxes, so AP is undefined.")

    trained = np.union1d(earlier.trained, np.setdiff1d(pool.digests, val.digests))
    held_out = np.setdiff1d(np.union1d(earlier.held_out, val.digests), trained)
    return TrainingSplits(train, val, SplitRecord(trained, held_out), notes)


def version_1_splits(dataset: Dataset, holdout: float, seed: int) -> TrainingSplits:
    """The images of a run that began under format version 1, which drew the held-out ones by its seed."""
    name = pool_name(dataset)
    train, val = dataset.splits[name], dataset.splits.get("val")
    if name != "train" or val is None:
        order = np.random.default_rng(seed).permutation(len(train))
        reserved = order[train.with_objects()[order]][:2]  # the first for training, the second for validation
        order = np.concatenate([reserved[1:], order[~np.isin(order, reserved)], reserved[:1]])
        count = min(max(round(holdout * len(train)), 1), len(train) - 1)
        train, val = train.subset(order[count:]), train.subset(order[:count])
    originals = ~np.isin(train.digests, val.digests)
    if (train.with_objects() & originals).any():
        train = train.subset(np.flatnonzero(originals))
    return TrainingSplits(train, val, SplitRecord(train.digests, np.setdiff1d(val.digests, train.digests)), [])


def is_copied_in(train: Split, other: Split) -> bool:
    """Whether `other` holds every image of `train` that has objects, so that the two are not really apart."""
    return bool(np.isin(train.digests[train.with_objects()], other.digests).all())


def pool_name(dataset: Dataset) -> str:
    """The split that training draws on."""
    name = next((name for name in ("train", UNSPLIT, "val") if name in dataset.splits), None)
    if name is None:
        raise UserError(
            "The dataset has only a test split, which is never trained on. "
            "Give the folder that holds all the splits, or take 'test' out of the name."
        )
    if not dataset.splits[name].with_objects().any():
        raise UserError(
            f"The '{name}' split has no boxes to learn from (crowd and difficult ones do not count). "
            "Check that the labels were exported with the images."
        )
    return name


def without_test_images(pool: Split, dataset: Dataset) -> tuple[Split, list[str]]:
    """`pool` less the images that are in the dataset's test split too, and notes."""
    if not dataset.test_files:
        return pool, []
    # Only a file of the same length can be a copy, so few have to be read.
    lengths = {os.path.getsize(path) for path in pool.paths}  # noqa: PTH202 (the paths are bytes)
    present = [file for file in dataset.test_files if file.is_file()]
    digests = [digest(file.read_bytes()) for file in present if file.stat().st_size in lengths]
    is_listed = np.isin(pool.inputs, [os.fsencode(file) for file in present]).any(1)  # by the other camera's image
    in_test = np.isin(pool.digests, np.array(digests, np.int64)) | is_listed
    if not (pool.with_objects() & ~in_test).any():
        return pool, ["The test split repeats the training images, so it is no test split."]
    notes: list[str] = []
    return _without(pool, in_test, "Images left out of training as they are in 'test' too", notes), notes


def _held_out(
    pool: Split, dataset: Dataset, share: float, earlier: SplitRecord, notes: list[str]
) -> tuple[Split, Split]:
    if len(pool) < 2:
        raise UserError("The dataset has one image, and training needs another for validation. Label more images.")
    train, val = hold_out(pool, dataset.root, share, earlier)
    if not val.any():
        raise UserError(
            f"No image of {dataset.root} can be held out: the model that the run starts from was trained on them all, "
            "or they are all copies of one. Add a validation split, or other images."
        )
    notes.append(f"There is no validation split, so {val.sum()} of the {len(pool)} images are held out.")
    gap = [pool.path(index).name for index in np.flatnonzero(~train & ~val).tolist()]
    notes += tally("Video frames left out of training as they are next to held-out ones", gap)
    return pool.subset(np.flatnonzero(train)), pool.subset(np.flatnonzero(val))


def _unseen(val: Split, earlier: SplitRecord, notes: list[str]) -> Split:
    seen = np.isin(val.digests, earlier.trained)
    if seen.all():
        raise UserError(
            "The model that the run starts from was trained on every validation image, so their AP would say nothing. "
            "Give a validation split of other images."
        )
    return _without(val, seen, "Images left out of validation as the starting model was trained on them", notes)


def _without(split: Split, unwanted: np.ndarray, reason: str, notes: list[str]) -> Split:
    if not unwanted.any():
        return split
    notes += tally(reason, [split.path(index).name for index in np.flatnonzero(unwanted).tolist()])
    return split.subset(np.flatnonzero(~unwanted))
