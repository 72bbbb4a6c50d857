"""Name the label formats that are not read, so that a refusal can say what it found."""

import re
from collections.abc import Collection
from pathlib import Path

from vision.data.formats.tree import Tree, is_name_list
from vision.utils.limits import read_start

_USUAL = "COCO, Pascal VOC or YOLO"
_BY_SUFFIX = {
    ".csv": "CSV",
    ".tsv": "TSV",
    ".xls": "Excel",
    ".xlsx": "Excel",
    ".parquet": "Parquet",
    ".jsonl": "JSON Lines",
    ".ndjson": "JSON Lines",
    ".manifest": "JSON Lines",
    ".odgt": "CrowdHuman",
    ".geojson": "GeoJSON",
    ".mat": "MATLAB",
    ".record": "TFRecord",
    ".tfrecord": "TFRecord",
}
_NUMBER = r"-?\d[\d.]*(?:e[-+]?\d+)?"
_BY_LINE = {
    "KITTI": rf"[a-z]\S*( +{_NUMBER}){{14,15}}",
    "DOTA": rf"({_NUMBER} +){{8}}[a-z]\S*( +\d)?",
    "comma-separated text, as of VisDrone or MOT": rf"{_NUMBER}(, *{_NUMBER}){{4,}}(,.*)?",
    "text with image names and boxes": rf".*\.(jpe?g|png|bmp|tiff?)([\s,;]+{_NUMBER}){{4}}.*",
    "text with class names and boxes": rf"[^\W\d][\w -]*?([\s,;]+{_NUMBER}){{4,5}}",
    "WIDER FACE": r"(\d+ +){9}[01]",
}


def foreign_labels(file: Path, encoding: str, formats: str = _USUAL) -> str:
    """The sentences that name this file's format and the `formats` to convert to, or '' if it is not recognised."""
    format = _BY_SUFFIX.get(file.suffix.lower())
    if file.suffix.lower() == ".txt" and not is_name_list(file):
        lines = [line.strip() for line in read_start(file, encoding).splitlines()[:3]]
        for name, pattern in _BY_LINE.items():
            if any(re.fullmatch(pattern, line, re.IGNORECASE) for line in lines):
                format = name
                break
    if not format:
        return ""
    return f"{file} is in a format that is not read: {format}. Convert the labels to {formats}."


def any_foreign_labels(tree: Tree, formats: str = _USUAL, read: Collection[str] = ()) -> str:
    """The same for the first such file of a dataset. Those with a file for each image come first.

    `read` are the suffixes that have a reader, and so do not show a format to be foreign.
    """
    suffixes = _BY_SUFFIX.keys() - read
    files = [*tree.labels(".txt"), *(file for file in tree.labels(*suffixes) if file.name != "log.jsonl")]
    return next(filter(None, (foreign_labels(file, tree.encoding, formats) for file in files)), "")
