"""An exponential moving average of the weights, whose memory grows with the run."""

import copy

import torch

from vision.detr.detector import Detector


class MovingAverage:
    """Averages over about the latest `share` of the steps so far, so it never lags behind a short run."""

    def __init__(self, detector: Detector, share: float) -> None:
        self.detector, self.share = copy.deepcopy(detector).eval(), share
        pairs = zip(self.detector.parameters(), detector.parameters(), strict=True)
        self._averaged, self._live = zip(*(pair for pair in pairs if pair[1].requires_grad), strict=True)

    @torch.no_grad()
    def update(self, step: int) -> None:
        torch._foreach_lerp_(self._averaged, self._live, 1 / (1 + self.share * step))
