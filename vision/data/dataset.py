"""Opens a dataset in any of the label formats."""

from collections.abc import Collection
from pathlib import Path

from vision.data.assemble import build_split, measure_images, merge_categories
from vision.data.cameras import choose_cameras
from vision.data.checks.lookalikes import similar_names, twin_boxes
from vision.data.formats import coco
from vision.data.formats.raw import DatasetSource, Entry, RawSplit, collector_paused, tally
from vision.data.formats.recognition import recognise
from vision.data.formats.tree import UNSPLIT, Tree, split_mentioned, split_named
from vision.data.images import is_drawn_output, is_unread_image
from vision.data.records import Dataset
from vision.errors import UserError, listing
from vision.structures import Cameras, Category, Layout
from vision.utils.folders import existing

VAL_OR_ONLY = ""  # as a split's name
_SPLITS = ("train", "val", "test", UNSPLIT)


@collector_paused()
def open_dataset(
    path: str | Path,
    *,
    splits: Collection[str] | None = None,
    cameras: Cameras | None = None,
    layout: Layout | None = None,
) -> Dataset:
    """Read and check a dataset.

    Args:
        path: its folder or annotation file.
        splits: limits the work to those, and to "all".
        cameras: which images of a pair are used.
        layout: what the config says of its files.
    """
    path, cameras, layout = existing(path), cameras or Cameras(), layout or Layout()
    try:
        tree, source = recognise(path, cameras, layout)
        raw_splits, notes = _read_splits(source, splits, path)
        notes += _unread_images(tree)
        notes += choose_cameras(list(raw_splits.values()), tree, cameras)
        for_training = splits is None or "train" in map(split_named, splits)
        test_files = _test_files(source, raw_splits, tree, cameras) if for_training else []
    except OSError as error:
        cause = f"{error.filename or path} cannot be read ({error.strerror})"
        raise UserError(f"{cause}. Check the path and its permissions.") from None
    categories, renumbered = merge_categories(raw_splits.values())
    _check_class_setting(layout.classes, source.format, categories, path)
    notes += renumbered + similar_names(categories)
    measured = measure_images([entry for raw in raw_splits.values() for entry in raw.entries], tree.root)
    built = {}
    for name, raw in raw_splits.items():
        built[name], repairs = build_split(name, raw, categories, measured)
        notes += raw.notes + repairs + twin_boxes(name, built[name], categories)
    return Dataset(tree.root, source.format, categories, built, list(dict.fromkeys(notes)), test_files)


@collector_paused()
def open_annotations(path: Path, split: str | None = None, encoding: str = "utf-8") -> Dataset:
    """One `split` of a COCO file without its images, which scoring results does not need.

    Boxes stay as stated, except that repeated ones are dropped.
    """
    raw = coco.read_labels(path, encoding)
    parts = coco.by_split_field(raw) or {split_mentioned(path.parts[-2:]) or UNSPLIT: raw}
    usual = next(iter(parts)) if len(parts) == 1 else "val"
    name = (split_named(split) or split) if split else usual
    if name not in parts:
        raise UserError(f"{path} has no '{name}' split. Choose from: {listing(parts)}.")
    categories, _ = merge_categories([raw])
    built, repairs = build_split(name, parts[name], categories, None)
    return Dataset(path.parent, "COCO", categories, {name: built}, raw.notes + repairs)


def _check_class_setting(classes: list[str] | None, format: str, categories: list[Category], path: Path) -> None:
    names = [category.name for category in categories]
    if classes and "YOLO" not in format and classes != names:
        raise UserError(
            f"data.classes names the numbers in YOLO labels, but {path} is {format}, whose labels name their own "
            f"classes: {listing(names)}. Remove data.classes."
        )


def _read_splits(
    source: DatasetSource, requested: Collection[str] | None, path: Path
) -> tuple[dict[str, RawSplit], list[str]]:
    readers, notes = dict(source.splits), list(source.notes)
    if unknown := [name for name in readers if name not in (*_SPLITS, "trainval")]:
        raise UserError(
            f"{source.origin} puts images in a split that is not known: {listing(map(repr, unknown))}. "
            "Name each split train, val or test."
        )
    if trainval := readers.pop("trainval", None):
        readers.setdefault("train", trainval)
    if UNSPLIT in readers and len(readers) > 1:
        if "train" not in readers:
            raise UserError(
                f"Beside the {listing(readers.keys() - {UNSPLIT})} split, {path} has labels that "
                "may be the training split or the whole set. Put 'train' in their file's or folder's name."
            )
        del readers[UNSPLIT]
        notes.append("Labels whose file or folder names no split were left out.")

    if requested is not None and VAL_OR_ONLY in requested:
        requested = list(readers) if len(readers) == 1 else ["val"]
    asked = readers if requested is None else [split_named(name) or name for name in requested]
    names = {UNSPLIT, *asked}
    if names.isdisjoint(readers):
        raise UserError(f"{path} has no {listing(requested or [])} split. Choose from: {listing(readers)}.")
    needed = names | {"val"} if "train" in names else names
    raw_splits = {name: readers[name]() for name in _SPLITS if name in needed & readers.keys()}
    for raw in raw_splits.values():
        notes += _drop_strays(raw)
        _drop_repeats(raw)
    if requested is None and "test" in raw_splits and len(raw_splits) > 1:
        # Public datasets list test images that few download.
        absent = [entry.image.name for entry in raw_splits["test"].entries if not entry.found]
        notes += tally("Images of 'test' that are not there, and without which it cannot be scored", absent)
        raw_splits["test"].entries = [entry for entry in raw_splits["test"].entries if entry.found]
    if "train" in raw_splits and "val" in raw_splits:
        notes += _separate(raw_splits, path)

    empty = [name for name, raw in raw_splits.items() if not raw.entries]
    raw_splits = {name: raw for name, raw in raw_splits.items() if raw.entries and name in names}
    if not raw_splits:
        raise UserError(f"The {listing(empty)} split of {path} lists no images. Export it again, with its images.")
    return raw_splits, notes + [f"The '{name}' split has no images." for name in empty]


def _test_files(source: DatasetSource, raw_splits: dict[str, RawSplit], tree: Tree, cameras: Cameras) -> list[Path]:
    """The images that training must stay clear of, as far as they are there. They are not decoded."""
    if "test" in source.splits:
        try:
            entries = source.list_test() if source.list_test else source.splits["test"]().entries
        except UserError as error:
            raise UserError(f"{error}\nTraining reads the test split too, to keep its images out.") from None
        images = [entry.image for entry in entries if entry.found]
    else:  # a test folder often has no labels at all
        used = {file for raw in raw_splits.values() for entry in raw.entries for file in (entry.image, *entry.inputs)}
        folders = {image.parent for image in tree.images} - {file.parent for file in used}
        folders = {folder for folder in folders if "test" in map(split_named, tree.parts(folder))}
        images = [image for image in tree.images if image.parent in folders]
    if cameras.use != "visible" or cameras.frame == "thermal":
        images += [twin for image in images for twin in tree.pairing.twins(image)]
    return [image for image in dict.fromkeys(images) if not is_drawn_output(image) and not is_unread_image(image)]


def _drop_strays(raw: RawSplit) -> list[str]:
    """Leave out, in place, the files that only lie among the images. They would be taught as background."""
    kept, drawn = [], []
    for entry in raw.entries:
        if entry.found and not entry.boxes and is_drawn_output(entry.image):
            drawn.append(entry.image.name)
        elif entry.labelled or not entry.found or not is_unread_image(entry.image):
            kept.append(entry)
    raw.entries = kept
    return tally("Pictures left out as viper-detr drew them", drawn)


def _unread_images(tree: Tree) -> list[str]:
    """A note on the images that cannot be read, unless the same photo lies beside them in a form that can."""
    if not (unread := list(filter(is_unread_image, tree.images))):
        return []
    readable = {image.with_suffix("") for image in tree.photos()}
    names = [image.name for image in unread if image.with_suffix("") not in readable]
    return tally("Images left out as their kind is not read; convert them to PNG or JPEG", names)


def _drop_repeats(raw: RawSplit) -> None:
    seen: dict[Path, Entry] = {}
    for entry in raw.entries:
        first = seen.setdefault(entry.image, entry)
        if first is not entry and first.boxes != entry.boxes:
            sources = listing(dict.fromkeys([first.source, entry.source]))
            raise UserError(f"{entry.image} is labelled twice, in {sources}. Keep one entry, with all its boxes.")
    raw.entries = list(seen.values())


def _separate(raw_splits: dict[str, RawSplit], path: Path) -> list[str]:
    """Keep validation images out of training, in place."""
    train, val = ([_identity(entry) for entry in raw_splits[name].entries] for name in ("train", "val"))
    shared = set(train) & set(val)
    if shared and shared >= set(train):
        if not shared >= set(val):
            raise UserError(f"Every training image of {path} is in 'val' too. Give each split its own images.")
        raw_splits[UNSPLIT] = raw_splits.pop("train")
        raw_splits[UNSPLIT].notes += raw_splits.pop("val").notes
        return ["The training and validation splits hold the same images, so they count as one unsplit set."]
    entries = list(zip(train, raw_splits["train"].entries, strict=True))
    raw_splits["train"].entries = [entry for file, entry in entries if file not in shared]
    removed = [entry.image.name for file, entry in entries if file in shared]
    return tally("Images removed from 'train' as they are in 'val' too", removed)


def _identity(entry: Entry) -> object:
    """The file on disk, so that a link does not hide that two splits share an image."""
    if not entry.found or not entry.image.exists():
        return entry.source, entry.image
    status = entry.image.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else entry.image  # some network drives number no files
