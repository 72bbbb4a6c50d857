"""Images a second with one and with two single-threaded CPU ranks, each taking the same share of the batch."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from vision.data.synthetic import generate_sample


def throughput(ranks: int, share: int, data: Path) -> float:
    """From the run's own log, between its first and its twentieth step."""
    with tempfile.TemporaryDirectory() as out:
        settings = [f"train.batch_size={ranks * share}", f"train.epochs={ranks * share}", "train.validate_every=999"]
        train = ["train", "detr_swin", "--data", data, "--out", out, "--devices", str(ranks), "train.device=cpu"]
        command = [sys.executable, "-m", "vision", *train, *settings, "augment.start_size=1"]
        subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True, stdout=subprocess.DEVNULL)
        first, last, _ = map(json.loads, Path(out, "log.jsonl").read_text().splitlines())
    return (last["step"] - first["step"]) * ranks * share / (last["seconds"] - first["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shares", nargs="*", type=int, default=[2, 4], help="images for each rank and step")
    with tempfile.TemporaryDirectory() as folder:
        data = generate_sample(Path(folder, "sample"), train=20, val=2)
        for share in parser.parse_args().shares:
            one, two = (throughput(ranks, share, data) for ranks in (1, 2))
            print(f"{share} images a rank: one rank {one:.2f} images/s, two {two:.2f} -> {two / one:.2f}x", flush=True)


if __name__ == "__main__":
    main()
