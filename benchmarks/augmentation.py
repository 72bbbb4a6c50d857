"""Image file to an augmented 640 px sample on one core (crop, scale, flip and colour), beside torchvision v2."""

import cv2
import torch
from torchvision import io, tv_tensors
from torchvision.transforms import v2

from benchmarks.timing import data_folder, race, report
from vision.data.dataset import open_dataset
from vision.data.loader import BatchSpec, TrainingBatches
from vision.data.transforms.augment import Augmentation
from vision.structures import Sizing

SIDE, COUNT = 640, 40


def main() -> None:
    split = open_dataset(data_folder() / "coco_mini", splits=["train"]).splits["train"]
    batches = TrainingBatches(split, Augmentation(Sizing(SIDE), flip=0.5, scale=(1, 1.25), crop=0.8, colour=0.2), 0)
    transform = v2.Compose(
        [
            v2.RandomResizedCrop(SIDE, scale=(0.41, 1)),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(0.2, 0.2, 0.2, 0.02),
            v2.SanitizeBoundingBoxes(),
        ]
    )

    def theirs() -> None:
        for index in range(COUNT):
            image, rows = io.decode_image(split.path(index), "RGB"), split.rows(index)
            boxes = tv_tensors.BoundingBoxes(split.boxes[rows], format="XYXY", canvas_size=image.shape[1:])
            transform(image, {"boxes": boxes, "labels": torch.from_numpy(split.labels[rows])})

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    times = race({"viper": lambda: batches[BatchSpec(range(COUNT), SIDE, mosaic=0)], "torchvision": theirs}, rounds=3)
    torch.set_num_threads(threads)
    report("An augmented sample", {name: taken / COUNT for name, taken in times.items()})


if __name__ == "__main__":
    main()
