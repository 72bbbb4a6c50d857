from vision.checkpoint.backbones import configured_backbones
from vision.config.build import build_detector
from vision.losses import DetectorWithLoss, SetCriterion
from vision.training.step import TrainStep


def new_detector(model_config, classes):
    return build_detector(model_config, classes, *configured_backbones(model_config))


def train_step(detector, *arguments):
    return TrainStep(DetectorWithLoss(detector, SetCriterion()), *arguments)


def denoising(detector, targets):
    denoiser = getattr(detector.head, "denoiser", None)
    return denoiser.draw(targets) if denoiser else None
