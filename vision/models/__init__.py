"""The detector and its parts. Importing them registers them."""

from vision.models.detector import Detector, RGBTDetector
from vision.models.fusion.backbone import RGBTBackbone
from vision.models.fusion.modules import AlignedFusion, MeanFusion
from vision.models.heads.classic import ClassicHead
from vision.models.heads.deformable import DeformableHead
from vision.models.necks import C2fNeck, DeformableEncoder, LinearNeck, PyramidNeck

__all__ = [
    "AlignedFusion",
    "C2fNeck",
    "ClassicHead",
    "DeformableEncoder",
    "DeformableHead",
    "Detector",
    "LinearNeck",
    "MeanFusion",
    "PyramidNeck",
    "RGBTBackbone",
    "RGBTDetector",
]
