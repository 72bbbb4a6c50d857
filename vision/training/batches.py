"""From a config to its training batches."""

import vision.models  # noqa: F401 (it registers our fusion modules)
from vision.config import Config
from vision.data.loader import TrainingBatches
from vision.data.records import Split
from vision.data.transforms.augment import Augmentation
from vision.data.transforms.misalign import ModalityAugment
from vision.utils.registry import lookup

_USUAL_MISALIGN = 0.85


def training_batches(config: Config, split: Split, rank: int = 0, ranks: int = 1) -> TrainingBatches:
    model, augment, modality = config.model, config.augment, None
    if model.cameras == "both":
        learns_alignment = getattr(lookup("fusion", model.fusion.name), "learns_alignment", False)
        usual = _USUAL_MISALIGN if learns_alignment else 0
        misalign = usual if augment.misalign is None else augment.misalign
        modality = ModalityAugment(str(model.frame), augment.drop_camera, misalign, augment.misalign_limits)
    colour = 0 if model.cameras == "thermal" else augment.colour
    augmentation = Augmentation(config.sizing(), augment.flip, augment.scale, augment.crop, colour, modality)
    return TrainingBatches(split, augmentation, config.seed, config.train.accumulate, config.cameras(), rank, ranks)
