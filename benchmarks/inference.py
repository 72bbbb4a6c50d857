"""Image file to boxes with facebook/detr-resnet-50, beside transformers."""

import torch
import transformers
from PIL import Image

import vision
from benchmarks.timing import data_folder, race, report

NAME = "facebook/detr-resnet-50"


def main() -> None:
    paths = sorted((data_folder() / "coco_mini/val2017").iterdir())[:4]
    model, exact = vision.load(NAME, "cpu"), vision.load(NAME, "cpu", "fp32")
    processor = transformers.AutoImageProcessor.from_pretrained(NAME)
    peer = transformers.DetrForObjectDetection.from_pretrained(NAME).eval()

    @torch.inference_mode()
    def theirs(mixed: bool) -> None:
        for path in paths:
            image = Image.open(path).convert("RGB")
            with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
                output = peer(**processor(image, return_tensors="pt"))
            processor.post_process_object_detection(output, 0.4, [image.size[::-1]])

    rivals = {
        "ours": lambda: model.predict(paths),
        "ours in fp32": lambda: exact.predict(paths),
        "theirs": lambda: theirs(mixed=False),
        "theirs alike": lambda: theirs(mixed=model.hardware.precision == "bf16"),
    }
    times = {name: taken / len(paths) for name, taken in race(rivals, rounds=1).items()}
    for work, ours, other in (
        ("on defaults", "ours", "theirs"),
        ("both in fp32", "ours in fp32", "theirs"),
        (f"both in {model.hardware.precision}", "ours", "theirs alike"),
    ):
        report(f"DETR-R50, an image, {work}", {"viper": times[ours], "transformers": times[other]})


if __name__ == "__main__":
    main()
