"""COCO AP after the same minutes of training, for us and the peers in turn.

Each clock starts after the imports, and covers the set-up and a prediction of the validation images.

The peers run through their own trainers, each in an environment of its own:

    python -m venv ~/rf && ~/rf/bin/pip install "rfdetr[train]==1.13.0"
    python -m venv ~/ul && ~/ul/bin/pip install ultralytics==8.4.190
    python -m benchmarks.accuracy --rfdetr-python ~/rf/bin/python --ultralytics-python ~/ul/bin/python

Words such as train.lr=1e-3 are settings for our configs. With a prefix they are for another row: rfdetr.lr=2e-4,
ultralytics.imgsz=512 or checkout.data.size=448.
"""

import argparse
import json
import re
import shutil
import statistics
import sys
from pathlib import Path
from typing import Any

import torch

from benchmarks.contest import PEERS, Contest, Entrant, Score
from benchmarks.timing import data_folder, race
from vision.config import load_config
from vision.config.files import parse_overrides
from vision.errors import UserError
from vision.evaluation.coco import mean_of
from vision.runtime.device import Hardware

# The minutes, and the side of the peers' input. Our configs choose their own.
SUITE = {"bccd": (3, 320), "aquarium": (10, 384), "visdrone": (5, 640), "nuclei": (5, 448)}
OTHER_DATA = (5, 384)
BASELINES = ("rtdetr", "detr", "faster_rcnn")
SHORT = 0.2
METRICS = ("AP", "AP50", "AP75", "APs")
HEADER = ("Data", "Minutes", "Model", "Starts from", "AP", "AP50", "AP75", "AP small", "Seconds", "AP / best peer's")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="*", default=list(SUITE), help="folders, or names in VIPER_DATA")
    parser.add_argument("--models", nargs="+", help=f"names of our configs, or {', '.join(PEERS + BASELINES)}")
    parser.add_argument("--minutes", type=float, help="instead of each dataset's own")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the minutes, for a slower CPU")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="the table gives means over them")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--short", action="store_true", help="no peers, one seed and a fifth of the minutes")
    parser.add_argument("--set", action="store_true", help="may stand before key=value settings")
    parser.add_argument("--checkout", type=Path, help="another checkout of Viper-DETR, to run our configs from too")
    for peer in PEERS:
        parser.add_argument(f"--{peer}-python", metavar="PATH", help=f"the Python of an environment with {peer}")
        parser.add_argument(f"--{peer}-weights", metavar="PATH", help="its COCO checkpoint, under its published name")
    # Taken out first, so that they may follow a list such as --seeds.
    settings = [word for word in sys.argv[1:] if re.match(r"\w[\w.]*=", word)]
    options = parser.parse_args([word for word in sys.argv[1:] if word not in settings])
    options.settings = parse_overrides(settings)
    options.models = options.models or ["detr_swin", *(() if options.short else PEERS)]
    if options.short:
        options.seeds, options.scale = options.seeds[:1], options.scale * SHORT
    return options


def choose_entrants(options: argparse.Namespace) -> list[Entrant]:
    """Mistakes show here, and not after an hour of training."""
    settings: dict[str, dict[str, Any]] = {owner: {} for owner in ("ours", "checkout", *PEERS)}
    for key, value in options.settings.items():
        owner, _, rest = key.partition(".")
        if owner in settings:
            settings[owner][rest] = value
        else:
            settings["ours"][key] = value
    checkout, entrants = options.checkout, []
    if checkout and not (checkout / "vision").is_dir():
        raise UserError(f"{checkout} is not a checkout of Viper-DETR.")

    for name in options.models:
        if name in BASELINES:
            entrants.append(Entrant(name, "baseline", name))
        elif name in PEERS:
            entrants += peer_entrant(name, options, settings[name])
        else:
            load_config(name, settings["ours"])
            entrants.append(Entrant(name, "viper", name, settings["ours"]))
            if checkout and (checkout / "configs" / f"{name}.yaml").exists():
                entrants.append(Entrant(f"{name} of {checkout}", "viper", name, settings["checkout"], checkout))
            elif checkout:
                print(f"{name} of {checkout} is skipped: it has no such config.")
    return entrants


def peer_entrant(name: str, options: argparse.Namespace, settings: dict[str, Any]) -> list[Entrant]:
    python, weights = getattr(options, f"{name}_python"), getattr(options, f"{name}_weights")
    if not python:
        print(f"{name} is skipped: give the Python of its environment with --{name}-python.")
        return []
    if not shutil.which(python):
        raise UserError(f"{python} is not a program. Give --{name}-python the bin/python of its environment.")
    if weights and not Path(weights).is_file():
        raise UserError(f"{weights} is not a file. Give --{name}-weights a checkpoint that is downloaded already.")
    settings = {key: typed(value) for key, value in settings.items()}
    return [Entrant(name, name, name, settings, python=python, weights=weights and str(Path(weights).absolute()))]


def typed(value: Any) -> Any:
    try:
        return json.loads(value.lower())
    except (AttributeError, ValueError):
        return value


def bf16_gflops() -> float:
    """The results depend on the speed of the machine, so each run states it."""
    side = 1024
    matrix = torch.randn(side, side).bfloat16()
    return 2 * side**3 / race({"matmul": lambda: matrix @ matrix})["matmul"] / 1e6


def mean_score(contest: Contest, entrant: Entrant, seeds: list[int]) -> Score | None:
    scores = []
    for seed in seeds:
        score = contest.run(entrant, seed)
        outcome = f"AP {score.metrics['AP']:.3f} in {score.seconds:.0f} s" if score else "failed"
        print(f"== {contest.data.name}, {entrant.title}, seed {seed}: {outcome}", flush=True)
        if score is None:
            return None
        scores.append(score)
    seconds = statistics.mean(score.seconds for score in scores)
    return Score(mean_of([score.metrics for score in scores]), scores[0].start, seconds)


def table_rows(contest: Contest, scores: list[tuple[Entrant, Score | None]]) -> list[list[str]]:
    best_peer = max((score.metrics["AP"] for entrant, score in scores if score and not entrant.is_ours), default=0)
    rows = []
    for entrant, score in scores:
        row = [contest.data.name, f"{contest.minutes:.3g}", entrant.title, score.start if score else "failed"]
        if score:
            row += ["-" if score.metrics[name] is None else f"{score.metrics[name]:.3f}" for name in METRICS]
            ratio = f"{score.metrics['AP'] / best_peer:.2f}x" if entrant.is_ours and best_peer else ""
            row += [f"{score.seconds:.0f}", ratio]
        rows.append(row + [""] * (len(HEADER) - len(row)))
    return rows


def main() -> None:
    options = parse_options()
    entrants, hardware, contests = choose_entrants(options), Hardware.choose(options.device), []
    for name in options.datasets:
        data = Path(name) if Path(name).exists() else data_folder() / name
        minutes, size = SUITE.get(data.name, OTHER_DATA)
        contests.append(Contest(data, (options.minutes or minutes) * options.scale, size, hardware))
    print(f"Training on {hardware}. The CPU multiplies bf16 matrices at {bf16_gflops():.0f} GFLOP/s.", flush=True)

    rows, failed = [], False
    for contest in contests:
        scores = [(entrant, mean_score(contest, entrant, options.seeds)) for entrant in entrants]
        rows += table_rows(contest, scores)
        failed |= any(score is None for _, score in scores)
    print(f"\nSeeds: {', '.join(map(str, options.seeds))}\n")
    for row in (HEADER, ["---"] * len(HEADER), *rows):
        print(f"| {' | '.join(row)} |")
    if failed:
        raise SystemExit("Some runs failed. Their errors are above.")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        raise SystemExit(str(error)) from None
