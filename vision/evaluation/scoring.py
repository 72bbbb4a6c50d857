"""From detections on a split to metrics and their files, whether a model or a results file gave them."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from vision.console import say
from vision.data.records import Dataset, Split
from vision.errors import UserError, listing
from vision.evaluation.coco import Metrics, coco_metrics, detection_cap
from vision.evaluation.matching import Matches
from vision.evaluation.miss_rate import miss_rates
from vision.evaluation.results import Results
from vision.evaluation.results_file import ResultsFile
from vision.evaluation.selection import Selection, open_labels, open_split
from vision.evaluation.summary import About, write_metrics
from vision.folders import claimed_output, existing, keep_earlier
from vision.structures import USUAL_THRESHOLD, Category

OUTPUTS = ("metrics.json", "results.json", "report.html")


@dataclass(frozen=True)
class Scoring:
    """The options that a model and a results file share. `evaluate_results` describes them."""

    protocol: str | None = None
    max_detections: int | None = None
    engine: str = "hotcoco"
    report: bool = True

    def __post_init__(self) -> None:
        if self.protocol not in (None, "coco", "kaist"):
            raise UserError(f"There is no protocol '{self.protocol}'. Use coco or kaist.")
        if self.engine not in ("hotcoco", "pycocotools"):
            raise UserError(f"There is no engine '{self.engine}'. Use hotcoco or pycocotools.")
        if not find_spec(self.engine):
            raise UserError(f"The engine {self.engine} is not installed. Run `pip install {self.engine}`.")
        if self.max_detections is not None and self.max_detections < 1:
            raise UserError(f"The cap on detections is {self.max_detections}. Give 1 or more.")

    def about(self, data: str | Path, selection: Selection) -> About:
        """With the defaults filled in from the data."""
        return About(
            data=str(existing(data)),
            split=selection.name,
            images=len(selection.split),
            cap=self.max_detections or detection_cap(selection.split),
            threshold_from=None,
            protocol=self.protocol or ("kaist" if selection.dataset.format == "KAIST" else "coco"),
            engine=self.engine,
        )


def evaluate_results(
    results: str | Path,
    data: str | Path,
    split: str | None = None,
    out: str | Path | None = None,
    *,
    protocol: str | None = None,
    max_detections: int | None = None,
    engine: str = "hotcoco",
    report: bool = True,
) -> Metrics:
    """Score a file of detections.

    Args:
        results: COCO results, the detections.json of `predict`, or KAIST's lines.
        data: A dataset, a config that names one, or a COCO annotation file without its images.
        split: By default the validation split, or the only one that there is.
        out: A folder for metrics.json and the report. An earlier evaluation in it is moved aside.
        protocol: "coco", or "kaist" to add the miss rate. By default "kaist" for data in KAIST's own format.
        max_detections: The most that count for each class and image. By default it follows the most crowded image.
        engine: "hotcoco" or "pycocotools".
        report: Whether `out` gets report.html.
    """
    scoring = Scoring(protocol, max_detections, engine, report)
    with claimed_if_given(out) as folder:
        return score_results(results, data, split, folder, scoring)[0]


def score_results(
    results: str | Path, data: str | Path, split: str | None, folder: Path | None, scoring: Scoring
) -> tuple[Metrics, About]:
    """`evaluate_results`, into a folder that is already claimed."""
    data, file = existing(data), ResultsFile.read(existing(results))
    held_out = bool(file.scored_images)
    if data.suffix.lower() == ".json" and data.is_file():
        selection = open_labels(data, split, held_out)
    else:
        selection = open_split(data, split, held_out=held_out)
    chosen, found = file.on(selection.dataset, selection.split)
    selection = selection.narrowed(chosen)
    _remark_on(found, chosen)
    about = replace(scoring.about(data, selection), results=str(file.path))
    metrics = measure(selection.dataset, chosen, found, about)
    if folder is None:
        return metrics, about

    keep_earlier(folder, [name for name in OUTPUTS if (folder / name).resolve() != file.path.resolve()])
    if not scoring.report:
        write_metrics(folder, metrics, about)
        return metrics, about

    from vision.evaluation.report import write_report  # Jinja is slow to import

    matches = Matches.of(chosen, found, about.cap)
    tuned = None if "test" in about.split else matches.best_threshold()
    about = replace(about, threshold=tuned or USUAL_THRESHOLD, threshold_from="tuned" if tuned else "default")
    write_metrics(folder, metrics, about)
    write_report(folder, chosen, selection.dataset.categories, found, metrics, about, near=data.parent, matches=matches)
    return metrics, about


def measure(dataset: Dataset, split: Split, results: Results, about: About) -> Metrics:
    """The metrics, with the cap, engine and protocol of `about`."""
    metrics = coco_metrics(split, dataset.categories, results, about.cap, about.engine)
    if about.protocol == "kaist":
        person = _person(dataset.categories, split)
        metrics |= miss_rates(split, person, results[results.labels == person].finite())
    return metrics


def claimed_if_given(out: str | Path | None) -> AbstractContextManager[Path | None]:
    """The Python calls write nothing unless they are given a folder."""
    return claimed_output(out, "evaluate") if out else nullcontext()


def _remark_on(results: Results, split: Split) -> None:
    if broken := len(results) - len(results.finite()):
        say(f"{broken:,} detections were left out because their box or score is not a finite number.")
    labelled = np.unique(split.owners()[~split.ignored])
    bare = np.bincount(results.images, minlength=len(split))[labelled] == 0
    if bare.sum() > len(labelled) / 2:
        say(f"{bare.sum():,} of the {len(labelled):,} images with objects have no detection, and count as missed.")


def _person(categories: Sequence[Category], split: Split) -> int:
    names, present = [category.name.lower() for category in categories], np.unique(split.labels).tolist()
    if "person" not in names and len(present) != 1:
        raise UserError(f"The KAIST protocol scores the class 'person', but the data has {listing(names)}. Use coco.")
    return names.index("person") if "person" in names else present[0]
