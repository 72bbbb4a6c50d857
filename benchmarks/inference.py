"""Image file to boxes with facebook/detr-resnet-50, beside transformers."""

from pathlib import Path

import torch
import transformers
from PIL import Image

import vision
from benchmarks.timing import data_folder, race, report


def compare(name: str, paths: list[Path], device: str, rounds: int) -> None:
    """The peer gets batches of the size that we use."""
    model, exact = vision.load(name, device), vision.load(name, device, "fp32")
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    peer = transformers.DetrForObjectDetection.from_pretrained(name).eval().to(device)

    @torch.inference_mode()
    def theirs(alike: bool) -> None:
        for start in range(0, len(paths), model.batch_size):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + model.batch_size]]
            inputs = processor(images, return_tensors="pt", device=device).to(device)
            with (model if alike else exact).hardware.autocast():
                output = peer(**inputs)
            processor.post_process_object_detection(output, 0.4, [image.size[::-1] for image in images])

    rivals = {
        "ours": lambda: model.predict(paths),
        "ours in fp32": lambda: exact.predict(paths),
        "theirs": lambda: theirs(alike=False),
        "theirs alike": lambda: theirs(alike=True),
    }
    times = {name: taken / len(paths) for name, taken in race(rivals, rounds).items()}
    for work, ours, other in (
        ("on defaults", "ours", "theirs"),
        ("both in fp32", "ours in fp32", "theirs"),
        (f"both in {model.hardware.precision}", "ours", "theirs alike"),
    ):
        report(f"DETR-R50, an image, {work}", {"viper": times[ours], "transformers": times[other]})


if __name__ == "__main__":
    compare("facebook/detr-resnet-50", sorted((data_folder() / "coco_mini/val2017").iterdir())[:4], "cpu", rounds=1)
