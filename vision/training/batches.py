"""From a config to its training batches."""

from vision.config import Config
from vision.data.augment import Augmentation
from vision.data.loader import TrainingBatches
from vision.data.misalign import Mishaps
from vision.data.records import Split

_USUAL_MISALIGN = 0.85


def training_batches(config: Config, split: Split, rank: int = 0, ranks: int = 1) -> TrainingBatches:
    model, augment, mishaps = config.model, config.augment, None
    if model.cameras == "both":
        usual = _USUAL_MISALIGN if model.fusion.name == "deformable" else 0
        misalign = usual if augment.misalign is None else augment.misalign
        mishaps = Mishaps(str(model.frame), augment.drop_camera, misalign, augment.misalign_limits)
    colour = 0 if model.cameras == "thermal" else augment.colour
    augmentation = Augmentation(config.sizing(), augment.flip, augment.scale, augment.crop, colour, mishaps)
    return TrainingBatches(split, augmentation, config.seed, config.train.accumulate, config.cameras(), rank, ranks)
