"""An exponential moving average of the weights, whose memory grows with the run."""

import copy

import torch
import torch.distributed as dist
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import parameters_to_vector

from vision.models.detector import Detector


class MovingAverage:
    """Averages over about the latest `share` of the steps so far, so it never lags behind a short run.

    It follows the trainable parameters of `detector`, and the running statistics of the batch norms that train.
    """

    def __init__(self, detector: Detector, share: float) -> None:
        self.detector, self.share = copy.deepcopy(detector).eval(), share
        parameters = [name for name, parameter in detector.named_parameters() if parameter.requires_grad]
        statistics = [
            f"{name}.{buffer}"
            for name, module in detector.named_modules()
            if isinstance(module, _BatchNorm) and module.training
            for buffer in ("running_mean", "running_var")
        ]
        live, averaged = (one.state_dict(keep_vars=True) for one in (detector, self.detector))
        self._live = [live[name] for name in parameters + statistics]
        self._averaged = [averaged[name] for name in parameters + statistics]
        self._statistics = slice(len(parameters), None)

    @torch.no_grad()
    def update(self, step: int) -> None:
        self._settle_statistics()
        torch._foreach_lerp_(self._averaged, self._live, 1 / (1 + self.share * step))

    def _settle_statistics(self) -> None:
        """The forward pass writes them, so they differ between ranks and keep the NaN of a step that was skipped."""
        if not (live := self._live[self._statistics]):
            return
        values = parameters_to_vector(live)
        values = values.where(values.isfinite(), parameters_to_vector(self._averaged[self._statistics]))
        if dist.is_available() and dist.is_initialized():
            dist.broadcast(values, 0)
        torch._foreach_copy_(live, values.split([len(tensor) for tensor in live]))
