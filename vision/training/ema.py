"""An exponential moving average of the weights, whose memory grows with the run."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from vision.models import Detector
from vision.training.flat import flatten


class MovingAverage:
    """Averages over about the latest `share` of the steps so far, so it never lags behind a short run.

    It follows the trainable parameters of `detector`, and the running statistics of the batch norms that train. Those
    move into flat buffers, so make it before anything else holds on to their memory.
    """

    def __init__(self, detector: Detector, share: float) -> None:
        self.detector, self.share, self._source = copy.deepcopy(detector).eval(), share, detector
        parameters = [name for name, parameter in detector.named_parameters() if parameter.requires_grad]
        self._statistics = [
            f"{name}.{buffer}"
            for name, module in detector.named_modules()
            if isinstance(module, _BatchNorm) and module.training and module.track_running_stats
            for buffer in ("running_mean", "running_var")
        ]
        groups = [names for names in (parameters, self._statistics) if names]
        self.live, self.averaged = _flattened(detector, groups), _flattened(self.detector, groups)

    @property
    def statistics(self) -> Tensor | None:
        """Those of the live batch norms. The forward pass writes them, so they differ between ranks."""
        return self.live[1] if self._statistics else None

    def weight(self, step: int) -> float:
        """Of the live weights, in the update after this step."""
        return 1 / (1 + self.share * step)

    @torch.no_grad()
    def update(self, weight: Tensor) -> None:
        if (statistics := self.statistics) is not None:  # a step that was skipped may have left NaN in them
            statistics.copy_(statistics.where(statistics.isfinite(), self.averaged[1]))
        for averaged, live in zip(self.averaged, self.live, strict=True):
            averaged.lerp_(live, weight)

    @torch.no_grad()
    def copy_other_buffers(self) -> None:
        """A user's part may keep state of its own, which is not averaged."""
        live = dict(self._source.named_buffers())
        for name, buffer in self.detector.named_buffers():
            if name not in self._statistics:
                buffer.copy_(live[name])


def _flattened(module: nn.Module, groups: list[list[str]]) -> list[Tensor]:
    tensors = module.state_dict(keep_vars=True)
    return [flatten([tensors[name] for name in names]) for names in groups]
