"""A faster copy of a trained detector, fit only for inference in one precision."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision.backbones.timm_model import TimmBackbone
from vision.layers.feed_forward import Float32Linear
from vision.models.detector import Detector
from vision.runtime.device import Hardware


def prepared_copy(detector: Detector, hardware: Hardware) -> Detector:
    detector = copy.deepcopy(detector).eval().requires_grad_(False)
    if isinstance(backbone := detector.backbone, TimmBackbone) and _is_resnet(backbone.spec["name"]):
        from torch.fx.experimental.optimization import fuse

        backbone.model = fuse(backbone.model, inplace=True)  # batch norms fold into their convolutions
        if hardware.device.type == "cpu" and isinstance(getattr(backbone.model, "maxpool", None), nn.MaxPool2d):
            backbone.model.maxpool = _StemPool()
    for module in detector.modules():  # or autocast would convert them for every image
        if isinstance(module, nn.Linear | nn.Conv2d) and not isinstance(module, Float32Linear):
            layout = torch.channels_last if module.weight.ndim == 4 else torch.contiguous_format
            module.weight.data = module.weight.data.to(hardware.dtype, memory_format=layout)
    return detector


def _is_resnet(name: str) -> bool:
    from timm.models import is_model_in_modules

    return is_model_in_modules(name, ["resnet"])


class _StemPool(nn.Module):
    """MaxPool2d(3, 2, 1), one axis at a time. torch's also finds the indices, which is ten times slower on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        x = F.pad(x, (1, 1, 1, 1), value=-torch.inf)
        x = x[:, :, :-2:2].maximum(x[:, :, 1:-1:2]).maximum(x[:, :, 2::2])
        return x[..., :-2:2].maximum(x[..., 1:-1:2]).maximum(x[..., 2::2])
