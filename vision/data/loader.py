"""Training batches. Each is a pure function of its `Order`, so workers cannot change what is drawn."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from vision.boxes import to_centres
from vision.data.augment import Augmentation, Sample
from vision.data.images import read_image
from vision.data.records import Split
from vision.structures import Targets


@dataclass(frozen=True)
class Order:
    positions: range  # in the endless run of shuffled epochs
    side: int  # of the square images
    mosaic: float  # the chance of one


@dataclass
class Batch:
    images: Tensor  # [B, 3, H, W] uint8, channels last in memory
    targets: Targets
    names: list[str]


class TrainingBatches(Dataset):
    """Maps an order to its batch, in `parts` pieces for gradient accumulation."""

    def __init__(self, split: Split, augmentation: Augmentation, seed: int, parts: int = 1) -> None:
        self.split, self.augmentation, self.seed, self.parts = split, augmentation, seed, parts

    def stream(self, orders: Iterable[Order], workers: int) -> Iterator[list[Batch]]:
        # With a generator of its own, the loader leaves the model's random state alone.
        return iter(DataLoader(self, batch_size=None, sampler=orders, num_workers=workers, generator=torch.Generator()))

    def __getitem__(self, order: Order) -> list[Batch]:
        return [self._batch(positions, order) for positions in np.array_split(order.positions, self.parts)]

    def _batch(self, positions: np.ndarray, order: Order) -> Batch:
        samples, names = [], []
        for position in positions:
            epoch, place = divmod(int(position), len(self.split))
            index = _shuffled(len(self.split), self.seed, epoch)[place]
            rng = np.random.default_rng([self.seed, epoch, index, 1])
            others = rng.integers(len(self.split), size=3 if rng.random() < order.mosaic else 0)
            samples.append(self.augmentation([self._read(i) for i in (index, *others)], order.side, rng))
            names.append(self.split.path(index).name)
        images = torch.from_numpy(np.stack([sample.pixels for sample in samples])).permute(0, 3, 1, 2)
        return Batch(images, _targets(samples, order.side), names)

    def _read(self, index: int) -> Sample:
        split, rows = self.split, self.split.rows(index)
        wanted = ~split.ignored[rows]
        return Sample(read_image(split.path(index)), split.boxes[rows][wanted], split.labels[rows][wanted])


@functools.lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def _targets(samples: list[Sample], side: int) -> Targets:
    counts = [len(sample.labels) for sample in samples]
    valid = torch.arange(max(1, *counts)) < torch.tensor(counts)[:, None]
    labels, boxes = torch.zeros(valid.shape, dtype=torch.long), torch.full((*valid.shape, 4), 0.5)
    labels[valid] = torch.from_numpy(np.concatenate([sample.labels for sample in samples])).long()
    boxes[valid] = to_centres(torch.from_numpy(np.concatenate([sample.boxes for sample in samples]) / side)).float()
    return Targets(labels, boxes, valid, counts)
