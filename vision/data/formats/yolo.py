"""YOLO: one text file for each image, with a line `class cx cy width height` in fractions of the image's size."""

import re
from collections import defaultdict
from functools import cached_property, partial
from pathlib import Path

from vision.data.formats import yolo_layout as layout
from vision.data.formats.draft import Box, Draft, Entry, Reading, number, read_each, tally
from vision.data.formats.finder import Finder
from vision.data.formats.tree import (
    UNSPLIT,
    Tree,
    by_folder,
    is_companion,
    is_name_list,
    portable,
    read_lines,
    read_text,
    split_mentioned,
    walk,
)
from vision.data.images import is_image_file
from vision.errors import UserError, listing
from vision.structures import Category

SUFFIXES = (".yaml", ".yml", ".txt", ".names", ".data")

_LABEL_LINE = re.compile(rb"\W*\d+(\.0*)?([\s,;]+[-+.\deE]+){4}")
_OVERHANG = 0.5  # a fraction this far outside 0..1 is no longer a box past the edge, but another unit


def find(tree: Tree) -> Reading | None:
    label = next(filter(_holds_boxes, tree.labels(".txt")), None)
    if not label and tree.given.is_dir() and (tree.labels(".json", ".xml") or tree.given != tree.root):
        return None  # a data.yaml or classes.txt often stays behind beside labels of another format
    source = layout.find_settings(tree)
    origin = source or label or next(filter(is_name_list, tree.others), None)
    return _Reader(tree, source).reading(origin) if origin else None


def _holds_boxes(path: Path) -> bool:
    """Tells label files from READMEs, class names and image lists."""
    if is_name_list(path):
        return False
    with path.open("rb") as file:
        return bool(_LABEL_LINE.match(file.read(1000).lstrip().split(b"\n")[0]))


class _Reader:
    def __init__(self, tree: Tree, source: Path | None) -> None:
        self.tree, self.source = tree, source
        self.settings = layout.read_settings(source) if source else {}
        self.names = layout.class_names(tree, self.settings, source)
        self.declared = {} if tree.image_folder else layout.declared_splits(self.settings, source)
        self.image_folders = list(by_folder(tree.images))
        self.label_files: dict[Path, dict[str, Path]] = {}  # image folder -> image stem -> label file
        self.outlined: list[str] = []  # the file of each line that was a polygon

    def reading(self, origin: Path) -> Reading:
        reading = Reading("YOLO", origin, {})
        if self.source and self.declared:
            for split, places in self.declared.items():
                absent = not any(layout.locate(place, self.settings, self.source) for place in places)
                # Exports list all three splits, whether they have them or not.
                if absent and split != "train" and split not in self.text_splits:
                    reading.notes.append(f"{self.source.name} lists a '{split}' split that is not there.")
                else:
                    reading.splits[split] = partial(self._read_declared, split, self.source)
        elif lists := self.tree.top_lists(origin):
            reading.splits = {split: partial(self._read_list, split, file) for split, file in lists.items()}
        else:
            splits: dict[str, list[Path]] = defaultdict(list)
            unlabelled = []
            for folder, images in by_folder(self._colour(self.tree.images)).items():
                if self._labels_of(folder):
                    splits[split_mentioned(self.tree.parts(folder)) or UNSPLIT] += images
                elif not self.tree.pairing.twins(images[0]):
                    unlabelled.append(folder)
            reading.notes += tally("Folders of images left out for lack of label files", unlabelled)
            reading.splits = {
                split: partial(self._read_folders, split, images) for split, images in (splits or {UNSPLIT: []}).items()
            }
        if not self.names:
            reading.notes.append("No data.yaml or classes.txt names the classes, so their numbers serve as names.")
        return reading

    @cached_property
    def text_splits(self) -> set[str | None]:
        return {split_mentioned(self.tree.parts(folder)) for folder in by_folder(self.tree.files(".txt"))}

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.tree, self.tree.images)

    def _colour(self, images: list[Path]) -> list[Path]:
        """Without masks and the like. Thermal twins stay, since the labels may lie with them."""
        companions = {image for image in images if is_companion(self.tree.parts(image))}
        stems = {image.stem for image in images if image not in companions} if companions else set()

        def is_labelled_apart(image: Path) -> bool:  # as in a folder for the class 'mask'
            file = self._label_file(image)
            return bool(file and (image.stem not in stems or file.parent == image.parent))

        twins = self.tree.pairing.twins
        return [image for image in images if image not in companions or twins(image) or is_labelled_apart(image)]

    def _label_file(self, image: Path) -> Path | None:
        files = self._labels_of(image.parent)
        return files.get(image.stem) or files.get(image.stem.lower())

    def _labels_of(self, folder: Path) -> dict[str, Path]:
        if folder not in self.label_files:
            stems = {file.stem.lower() for file in folder.iterdir() if is_image_file(file)}
            found = {
                place: files
                for place in layout.label_folders(folder, self.tree)
                if (files := [f for f in place.iterdir() if f.suffix.lower() == ".txt" and f.stem.lower() in stems])
            }
            if len(found) > 1:
                raise UserError(f"The labels of {folder} could be in {' or '.join(map(str, found))}. Keep one set.")
            files = next(iter(found.values()), [])
            self.label_files[folder] = {f.stem.lower(): f for f in files} | {f.stem: f for f in files}
        return self.label_files[folder]

    def _read_declared(self, split: str, source: Path) -> Draft:
        entries = []
        for written in self.declared[split]:
            place = layout.locate(written, self.settings, source)
            if place is None:
                raise UserError(f"{source}: the {split} path '{written}' does not exist. Correct it there.")
            if place.is_dir():
                entries += [Entry(image, source, []) for image in self._colour([*filter(is_image_file, walk(place))])]
            else:
                entries += self._listed(split, place)
        return self._read(split, entries)

    def _read_list(self, split: str, file: Path) -> Draft:
        return self._read(split, self._listed(split, file))

    def _read_folders(self, split: str, images: list[Path]) -> Draft:
        return self._read(split, [Entry(image, image.parent, []) for image in images])

    def _listed(self, split: str, file: Path) -> list[Entry]:
        names = [portable(line) for line in dict.fromkeys(read_lines(file))]
        found = self.finder.find(names, file, split)
        return [Entry(image or name, file, [], found=bool(image)) for name, image in zip(names, found, strict=True)]

    def _read(self, split: str, entries: list[Entry]) -> Draft:
        self.outlined = []
        labelled: dict[Path, list[Entry]] = defaultdict(list)  # one image for each file, or a pair
        bare, twins = [], self.tree.pairing.twins
        for entry in entries:
            if not (file := entry.found and self._label_file(entry.image)):
                bare.append(entry.image)
            elif labelled[file] and (first := labelled[file][0].image) not in twins(entry.image):
                raise UserError(
                    f"{file} could label {first} or {entry.image}. Rename one or, if they are a pair, set data.pairing."
                )
            else:
                labelled[file].append(entry)
        folders = {file.parent for file in labelled}
        orphans = self._orphans(folders)
        if not labelled and split != "test" and all(entry.found for entry in entries):
            raise UserError(
                f"{self.source or self.tree.root}: the '{split}' split has no image with a label file. "
                "The labels of images/a.jpg belong in labels/a.txt, or in a.txt beside it."
                + (f" These match no image: {listing(orphans, 3)}." if orphans else "")
            )
        for owners, boxes in zip(labelled.values(), read_each(self._read_file, labelled), strict=True):
            for entry in owners:
                entry.boxes.extend(boxes)
        without = set(bare)
        entries = [entry._replace(labelled=False) if entry.image in without else entry for entry in entries]
        # Among the labels in use, an orphan means a missing image. Elsewhere it may be a leftover.
        entries += [Entry(file, file, [], found=False) for file in orphans if not folders.isdisjoint(file.parents)]
        notes = tally("Label files left out as they match no image", orphans)
        covered = {entry.image for owners in labelled.values() for entry in owners}
        notes += tally(
            f"Images in '{split}' with no label file", [i.name for i in bare if covered.isdisjoint(twins(i))]
        )
        notes += tally(f"Polygons or rotated boxes in '{split}' replaced by the box around them", self.outlined)
        names = self.names or {int(box.name): box.name for entry in entries for box in entry.boxes}
        return Draft([Category(index, name) for index, name in names.items()], entries, notes, fractional=True)

    def _orphans(self, folders: set[Path]) -> list[Path]:
        """The label files, in the tree or in `folders`, that belong to no image."""
        for folder in self.image_folders:
            self._labels_of(folder)
        claimed = {file for files in self.label_files.values() for file in files.values()}
        outside = [
            folder for folder in folders if not (self.tree.image_folder or folder.is_relative_to(self.tree.given))
        ]
        texts = {*self.tree.labels(".txt"), *(file for folder in outside for file in folder.glob("[!.]*.txt"))}
        return sorted(filter(_holds_boxes, texts - claimed))

    def _read_file(self, path: Path) -> list[Box]:
        boxes = []
        for index, line in enumerate(read_text(path).split("\n"), 1):
            try:
                if words := line.partition("#")[0].split():
                    boxes.append(self._box([number(word) for word in words], path))
            except ValueError as error:
                raise UserError(
                    f"{path}, line {index}: {error}. A line is `class cx cy width height`, with fractions from 0 to 1."
                ) from None
        return boxes

    def _box(self, numbers: list[float], path: Path) -> Box:
        index, *values = numbers
        if index < 0 or not index.is_integer():
            raise ValueError(f"{index:g} is not a class index")
        if self.names and index not in self.names:
            raise ValueError(f"class {index:g} has no name (the named classes are {listing(self.names)})")
        if "kpt_shape" in self.settings:
            values = values[:4]
        elif len(values) % 3 == 1 and 2 in (flags := set(values[6::3])) and flags <= {0, 1, 2}:
            raise ValueError("it holds keypoints, which are skipped only if data.yaml gives their 'kpt_shape'")
        if len(values) < 4 or len(values) % 2:
            raise ValueError(f"{len(numbers)} numbers make neither a box nor a polygon")
        if not min(values) >= -_OVERHANG or max(values) > 1 + _OVERHANG:
            raise ValueError(f"{max(values, key=abs):g} is not a fraction of the image's size, perhaps pixels")
        name = self.names.get(int(index), str(int(index)))
        if len(values) == 4:
            x, y, width, height = values
            return Box(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        self.outlined.append(path.name)
        return Box(name, (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])))
