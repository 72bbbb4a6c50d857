"""Our backbones in timm's registry, for `timm.create_model(name, features_only=True)` and all that builds on it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import timm
from timm.models import FeatureInfo, register_model
from torch import Tensor, nn

import vision
from vision.backbones import PRESETS
from vision.errors import UserError

_sources: dict[str, str] = {}  # by name in timm


def register_with_timm(**sources: str | Path) -> None:
    """Add viper_swin_tiny, viper_vit_small and the other presets to timm's registry.

    Args:
        sources: Further models to add, each as name=anything that `create_backbone` takes.
    """
    for name, source in ({f"viper_{preset}": preset for preset in PRESETS} | sources).items():
        if name not in _sources:
            if timm.is_model(name):
                raise UserError(f"timm already has a model called {name}. Choose another name.")
            register_model(_entry_point(name))
        _sources[name] = str(source)


class TimmFeatures(nn.Module):
    """A backbone with the attributes of timm's feature extractors."""

    def __init__(self, source: str, pretrained: bool, out_indices: Sequence[int] | None, drop_path: float) -> None:
        super().__init__()
        self.backbone = vision.create_backbone(source, pretrained, drop_path=drop_path)
        levels = zip(self.backbone.channels, self.backbone.strides, strict=True)
        info = [{"num_chs": c, "reduction": stride, "module": f"level{i}"} for i, (c, stride) in enumerate(levels)]
        indices = range(len(info))
        self.feature_info = FeatureInfo(info, tuple(indices[i] for i in out_indices or indices))
        strides = self.feature_info.reduction()
        if set(strides) != set(self.backbone.strides):  # unused layers would get no gradient, which DDP refuses
            self.backbone = vision.create_backbone(source, pretrained, strides=strides, drop_path=drop_path)
        self._picks = [self.backbone.strides.index(stride) for stride in strides]
        self.pretrained_cfg = self.default_cfg = {"mean": tuple(self.backbone.mean), "std": tuple(self.backbone.std)}

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        self.backbone.set_checkpointing(enable)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.backbone(images)
        return [maps[pick] for pick in self._picks]


def _entry_point(name: str) -> Callable[..., TimmFeatures]:
    def create(
        pretrained: bool = False,
        features_only: bool = False,
        out_indices: Sequence[int] | None = None,
        drop_path_rate: float = 0.0,
        **options: Any,
    ) -> TimmFeatures:
        harmless = {"in_chans": 3, "output_stride": 32}
        refused = [key for key, value in options.items() if value is not None and value != harmless.get(key)]
        if refused or not features_only:
            raise UserError(
                f"{name} needs features_only=True and takes only out_indices and drop_path_rate; got {refused}."
            )
        return TimmFeatures(_sources[name], pretrained, out_indices, drop_path_rate)

    create.__name__ = name
    return create
