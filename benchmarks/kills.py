"""Kill a CPU run at random moments, every second one during a save. It must end with an unbroken run's weights."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file

from vision.checkpoint.checkpoint import Checkpoint
from vision.utils.folders import BEST, RESUME


class Kill(NamedTuple):
    step: int  # that the run resumed from
    during_save: bool


def survive_kills(arguments: list[str], folder: Path, kills: int) -> list[Kill]:
    """`arguments` are those of `viper-detr train`."""
    train, broken = [sys.executable, "-m", "vision", "train", *arguments, "train.device=cpu"], folder / "broken"
    resume = [*train, "--out", str(broken), "--resume", "train.save_minutes=0"]
    rng, done = random.Random(0), [Kill(0, False)]

    def saving() -> bool:
        return any(broken.glob(".*.safetensors.*.partial"))

    def saved_step() -> int:
        return Checkpoint.read(broken / RESUME).training["state"]["step"] if (broken / RESUME).exists() else 0

    for kill in range(kills):
        run = subprocess.Popen(resume, stdout=subprocess.DEVNULL)
        _wait(run, lambda: saved_step() > done[-1].step, 0.05)
        time.sleep(rng.uniform(0, 0.2))
        if kill % 2:
            _wait(run, saving, 0)
        run.kill()
        run.wait()
        time.sleep(0.1)  # for the ranks of --devices to notice
        done.append(Kill(saved_step(), saving()))

    for command in (resume, [*train, "--out", str(folder / "unbroken")]):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    for name in (BEST, RESUME):
        torch.testing.assert_close(load_file(broken / name), load_file(folder / "unbroken" / name), atol=0, rtol=0)
    return done[1:]


def _wait(run: subprocess.Popen, condition: Callable[[], bool], pause: float) -> None:
    while not condition():
        if run.poll() is not None:
            raise RuntimeError(f"The run ended with code {run.returncode} before it was killed. Is it long enough?")
        time.sleep(pause)


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} Other arguments go to `viper-detr train`.")
    parser.add_argument("--kills", type=int, default=20)
    options, arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        kills = survive_kills(arguments, Path(folder), options.kills)
    steps, in_saves = [kill.step for kill in kills], sum(kill.during_save for kill in kills)
    print(f"{len(kills)} kills, {in_saves} during a save, resumed from steps {steps}: every bit is the same.")


if __name__ == "__main__":
    main()
