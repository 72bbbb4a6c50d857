"""Where a YOLO dataset keeps its class names, its splits and each image's label file."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from vision.data.formats.draft import class_name
from vision.data.formats.tree import (
    IMAGE_FOLDERS,
    Tree,
    is_companion,
    is_name_list,
    portable,
    read_lines,
    read_text,
    split_mentioned,
    split_named,
)
from vision.errors import UserError, listing
from vision.folders import LABEL_FOLDERS
from vision.limits import within_limit
from vision.yaml_file import read_yaml


def find_settings(tree: Tree) -> Path | None:
    """The data.yaml, whatever it is called, or else Darknet's obj.data."""
    if tree.given.is_file() and tree.given.suffix.lower() in (".yaml", ".yml", ".data"):
        return tree.given
    files = [
        file
        for file in tree.files(".yaml", ".yml")
        if file.stem in ("data", "dataset") or re.search(rb"(?m)^\W*(names|nc)\W*:", within_limit(file).read_bytes())
    ] or [file for file in tree.files(".data") if _lists_splits(file)]
    top = [file for file in files if len(file.parts) == min(len(other.parts) for other in files)]
    if len(top) > 1:
        raise UserError(f"{listing(top)} could each describe {tree.root}. Give the one that you mean as the dataset.")
    return top[0] if top else None


def _lists_splits(file: Path) -> bool:
    """An obj.data is often left over from a template, with lists that do not exist."""
    with file.open("rb") as content:
        if not re.search(rb"(?m)^\W*train\s*=", content.read(1000)):
            return False
    return all(
        locate(place, {}, file) for places in declared_splits(read_settings(file), file).values() for place in places
    )


def read_settings(source: Path) -> dict[str, Any]:
    if source.suffix != ".data":
        return read_yaml(source)
    lines = (line.partition("=") for line in read_lines(source))  # Darknet's
    stated = {key.strip(): value.strip() for key, _, value in lines}
    settings: dict[str, Any] = {key: value for key, value in stated.items() if split_named(key)}
    if (names := locate(stated.get("names", ""), {}, source)) and names.is_file():
        settings["names"] = [line.strip() for line in read_text(names).rstrip().split("\n")]
    return settings


def class_names(tree: Tree, settings: dict[str, Any], source: Path | None) -> dict[int, str]:
    """By index. Empty when no file names the classes."""
    match tree.classes or settings.get("names"):
        case None:
            names = _listed_names(tree)
        case list(values):
            names = dict(enumerate(values))
        case dict(values) if all(str(key).isdecimal() for key in values):
            names = {int(key): value for key, value in values.items()}
        case _:
            raise UserError(f"{source}: 'names' is not a list of classes. Write it as names: [cat, dog].")
    for index, name in names.items():
        if not isinstance(name, str) or not name.strip():
            raise UserError(f"{source}: class {index} has no name. Give it one, in quotes.")
    if names and settings.get("nc") not in (None, str(len(names))):
        raise UserError(f"{source}: 'nc' is {settings['nc']}, but {len(names)} classes are named. Make them agree.")
    return {index: class_name(name) for index, name in names.items()}


def _listed_names(tree: Tree) -> dict[int, str]:
    lists = {
        tuple(line.strip() for line in read_text(file).rstrip().split("\n")): file
        for file in tree.others
        if is_name_list(file)
    }
    if len(lists) > 1:
        raise UserError(f"{listing(lists.values())} name the classes differently. Keep the right one only.")
    for names, file in lists.items():
        if "" in names:
            raise UserError(f"{file}, line {names.index('') + 1} is blank, so the numbering is unclear. Remove it.")
        return dict(enumerate(names))
    return {}


def declared_splits(settings: dict[str, Any], source: Path | None) -> dict[str, list[str]]:
    """The folders or image lists of each split, as written."""
    splits: dict[str, list[str]] = defaultdict(list)
    for key, value in settings.items():
        if (split := split_named(str(key))) and value:
            places = value if isinstance(value, list) else [value]
            if not all(isinstance(place, str) for place in places):
                raise UserError(f"{source}: '{key}' is not a path. Give a folder of images, or a list of folders.")
            splits[split] += places
    return dict(splits)


def locate(written: str, settings: dict[str, Any], source: Path) -> Path | None:
    """A path from data.yaml: as written, else the longest end of it that exists beside that file."""
    path = portable(str(settings.get("path") or "")) / portable(written)
    literal = Path(os.path.normpath(source.parent / path))
    parts = [part for part in path.parts if part not in ("..", path.anchor)]
    split = split_mentioned(portable(written).parts[-2:])  # an absent valid/images must not shrink to images
    tails = [parts[start:] for start in range(len(parts)) if not split or split_mentioned(parts[start:]) == split]
    local = next((place for tail in tails if (place := source.parent.joinpath(*tail)).exists()), None)
    if not literal.exists():
        return local
    if local and path.parts[:1] == ("..",) and not local.samefile(literal):  # Roboflow writes ../ for ./
        raise UserError(f"{source}: '{written}' could be {literal} or {local}. Write the full path there.")
    return literal


def label_folders(images: Path, tree: Tree) -> list[Path]:
    """Where the labels of a folder of images may be: in it, below it, or in its mirror under labels/."""
    if tree.image_folder:
        return [place for place in [tree.given / images.relative_to(tree.image_folder)] if place.is_dir()]
    places = [images, *_label_folders_in(images)]
    for folder in (images, *images.parents):
        usual = folder.name.lower() in IMAGE_FOLDERS or is_companion([folder.name])
        if usual or (folder == images and not split_mentioned([folder.name])):
            below = images.relative_to(folder).parts
            shared = [name for name in below if not tree.pairing.camera(name)]  # one set of labels for both cameras
            label_roots = _label_folders_in(folder.parent)
            mirrors = [mirror for labels in label_roots if (mirror := labels.joinpath(*below)).is_dir()]
            mirrors = mirrors or [mirror for labels in label_roots if (mirror := labels.joinpath(*shared)).is_dir()]
            places += mirrors
            if usual and (mirrors or not tree.pairing.camera(folder.name)):
                break
    return list(dict.fromkeys(places))


def _label_folders_in(folder: Path) -> list[Path]:
    spellings = [folder / spelling for name in sorted(LABEL_FOLDERS) for spelling in (name, name.title())]
    return list({path.stat().st_ino: path for path in reversed(spellings) if path.is_dir()}.values())
