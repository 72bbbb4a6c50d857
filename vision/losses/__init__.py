"""The criterion, its matchers and its terms."""

from vision.losses.criterion import DetectorWithLoss, SetCriterion
from vision.losses.matcher import HungarianMatcher

__all__ = ["DetectorWithLoss", "HungarianMatcher", "SetCriterion"]
