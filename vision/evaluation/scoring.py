"""From detections on a split to metrics and their files, whether a model or a results file gave them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from vision.console import say
from vision.data.dataset import VAL_OR_ONLY, open_annotations, open_dataset
from vision.data.formats.tree import UNSPLIT
from vision.data.records import Dataset, Split
from vision.errors import UserError, listing
from vision.evaluation.coco import USUAL_CAP, Metrics, coco_metrics
from vision.evaluation.miss_rate import miss_rates
from vision.evaluation.results import Results
from vision.evaluation.results_file import read_results
from vision.evaluation.summary import write_metrics
from vision.folders import existing, output_folder
from vision.structures import Cameras, Category


@dataclass(frozen=True)
class Scoring:
    protocol: str | None = None  # by default "kaist" for data in KAIST's own format, and else "coco"
    max_detections: int = USUAL_CAP
    engine: str = "hotcoco"

    def __post_init__(self) -> None:
        if self.protocol not in (None, "coco", "kaist"):
            raise UserError(f"There is no protocol '{self.protocol}'. Use coco or kaist.")
        if self.engine not in ("hotcoco", "pycocotools"):
            raise UserError(f"There is no engine '{self.engine}'. Use hotcoco or pycocotools.")
        if not find_spec(self.engine):
            raise UserError(f"The engine {self.engine} is not installed. Run `pip install {self.engine}`.")
        if self.max_detections < 1:
            raise UserError(f"The cap on detections is {self.max_detections}. Give 1 or more.")

    def metrics(self, dataset: Dataset, split: Split, results: Results) -> Metrics:
        metrics = coco_metrics(split, dataset.categories, results, self.max_detections, self.engine)
        if (self.protocol or dataset.format.lower()) == "kaist":
            person = _person(dataset.categories, split)
            metrics |= miss_rates(split, person, results[results.labels == person].finite())
        return metrics


def evaluate_results(
    results: str | Path,
    data: str | Path,
    split: str | None = None,
    out: str | Path | None = None,
    *,
    protocol: str | None = None,
    max_detections: int = USUAL_CAP,
    engine: str = "hotcoco",
    report: bool = True,
) -> Metrics:
    """Score a file of detections. With `out`, write metrics.json and the report there."""
    scoring, folder = Scoring(protocol, max_detections, engine), out and output_folder(out, "evaluate")
    file, data = existing(results), existing(data)
    if data.suffix.lower() == ".json" and data.is_file():
        dataset = open_annotations(data, split)
        (chosen,) = dataset.splits.values()
    else:
        dataset, chosen = open_split(data, split)
    found = read_results(file, dataset, chosen)
    if broken := len(found) - len(found.finite()):
        say(f"{broken:,} detections were left out because their box or score is not a finite number.")
    metrics = scoring.metrics(dataset, chosen, found)
    if folder:
        write_metrics(folder, metrics)
        if report:
            from vision.evaluation.report import write_report  # Jinja is slow to import

            write_report(folder, chosen, dataset.categories, found, metrics, near=data.parent)
    return metrics


def open_split(data: str | Path, split: str | None, cameras: Cameras | None = None) -> tuple[Dataset, Split]:
    """By default the validation split, or the only one that there is. `data` may be a config that names the dataset."""
    from vision.config import is_config, load_config  # pydantic is slow to import

    layout = None
    if is_config(existing(data)):
        config = load_config(data)
        data, layout = config.data_path(data), config.layout()
        cameras = replace(cameras, pairing=config.data.pairing or cameras.pairing) if cameras else config.cameras()
    dataset = open_dataset(data, splits=[split or VAL_OR_ONLY], cameras=cameras, layout=layout)
    name, chosen = next(iter(dataset.splits.items()))
    if name == UNSPLIT and split not in (None, UNSPLIT):
        raise UserError(f"{data} is not split, so it has no '{split}' split. Leave out --split to score all of it.")
    if name in (UNSPLIT, "train") and not split:
        say("No split is for validation, so all of it is scored. If the model trained on it, the figures are too high.")
    for note in dataset.notes:
        say(note)
    say(f"Scoring the {len(chosen):,} images of the '{name}' split.")
    return dataset, chosen


def _person(categories: Sequence[Category], split: Split) -> int:
    names, present = [category.name.lower() for category in categories], np.unique(split.labels).tolist()
    if "person" not in names and len(present) != 1:
        raise UserError(f"The KAIST protocol scores the class 'person', but the data has {listing(names)}. Use coco.")
    return names.index("person") if "person" in names else present[0]
