"""Any timm model with feature maps, as a backbone."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from vision.backbones.base import Backbone, chosen_strides
from vision.errors import UserError
from vision.utils.registry import register

_ANY_SIZE_OPTIONS = ({"dynamic_img_size": True, "dynamic_img_pad": True}, {"strict_img_size": False})  # ViTs, Swins
_PROBE_SIZE = (64, 96)


@register("backbone", "timm")
class TimmBackbone(Backbone):
    """Any timm model with feature maps.

    Args:
        name: The model's name in timm.
        strides: The strides of the maps to return; by default all. A plain transformer gives only its last.
        drop_path: The rate of stochastic depth in the last block.
        pretrained: Download timm's weights.
        train_batch_norm: Update batch norm's statistics in training, as random weights need. Otherwise the
            stored ones stay, as they are better than those of a small batch.
    """

    def __init__(
        self,
        name: str,
        strides: Sequence[int] | None = None,
        drop_path: float = 0.0,
        pretrained: bool = False,
        train_batch_norm: bool = False,
    ) -> None:
        super().__init__()
        any_size, self._only_size = _size_options(name)
        options = any_size | ({"drop_path_rate": drop_path} if drop_path else {})
        offered = _create(name, **options).feature_info
        reductions = offered.reduction()
        self.plain = len(set(reductions)) == 1
        if self.plain:
            self.strides = reductions[-1:]
        else:
            self.strides = chosen_strides(strides, sorted({stride for stride in reductions if stride >= 4}))
        last_at_stride = dict(zip(reductions, offered.out_indices, strict=True))
        indices = [last_at_stride[stride] for stride in self.strides]
        self.model = _create(name, pretrained=pretrained, out_indices=indices, **options)
        self.channels = self.model.feature_info.channels()
        self.mean, self.std = self.model.pretrained_cfg["mean"], self.model.pretrained_cfg["std"]
        self._multiple = 4 if any_size and not self.plain else 1  # a Swin takes only whole patches
        self._train_batch_norm = train_batch_norm
        if train_batch_norm:
            for norm in self._batch_norms():
                norm.register_forward_pre_hook(_pause_for_a_single_value)
                norm.register_forward_hook(_end_pause)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self._batch_norms():
            is_frozen = norm.affine and not norm.weight.requires_grad
            norm.train(mode and self._train_batch_norm and not is_frozen)
        return self

    def set_checkpointing(self, enabled: bool) -> None:
        getattr(self.model, "model", self.model).set_grad_checkpointing(enabled)

    def stages(self) -> list[list[nn.Module]]:
        """A stage ends with each module that gives a map at stride 4 or more."""
        modules = [info["module"] for info in self.model.feature_info.info if info["reduction"] >= 4]
        ends = [module.replace("_", ".") + "." for module in modules]  # timm flattens `layers.0` to `layers_0`
        stages, inside = [nn.ParameterList()], None
        for name, parameter in self.model.named_parameters():
            path = name.removeprefix("model.").replace("_", ".")
            if inside and not path.startswith(inside) and len(stages) < len(ends):
                stages.append(nn.ParameterList())
            inside = next((end for end in ends if path.startswith(end)), None)
            stages[-1].append(parameter)
        return [[stage] for stage in stages]

    def forward(self, images: Tensor) -> list[Tensor]:
        height, width = images.shape[2:]
        if self._only_size:
            images = F.interpolate(images, self._only_size, mode="bilinear", antialias=True)
        elif height % self._multiple or width % self._multiple:
            images = F.pad(images, (0, -width % self._multiple, 0, -height % self._multiple))
        maps = list(self.model(images))
        if getattr(self.model, "output_fmt", "NCHW") == "NHWC":
            maps = [level.permute(0, 3, 1, 2) for level in maps]
        if self._only_size:  # keep the promise of `strides`
            sizes = [(-(-height // stride), -(-width // stride)) for stride in self.strides]
            maps = [F.interpolate(level, size, mode="bilinear") for level, size in zip(maps, sizes, strict=True)]
        return maps

    def _batch_norms(self) -> list[_BatchNorm]:
        return [module for module in self.modules() if isinstance(module, _BatchNorm)]


def _pause_for_a_single_value(norm: Any, inputs: tuple[Tensor]) -> None:
    """One image with a 1x1 map has no variance, so the running statistics serve."""
    norm.paused = norm.training and inputs[0].numel() == norm.num_features
    if norm.paused:
        norm.training = False


def _end_pause(norm: Any, *_: object) -> None:
    if norm.paused:
        norm.training = True


def _size_options(name: str) -> tuple[dict[str, Any], tuple[int, int] | None]:
    """The options that free a model from its input size or, if there are none, that size."""
    import timm  # slow to import, and our own backbones do without it

    published: Any = timm.get_pretrained_cfg(name)
    if not getattr(published, "fixed_input_size", False):
        return {}, None
    for options in _ANY_SIZE_OPTIONS:
        # Some models refuse an option that they lack, and others ignore it, so only a trial tells.
        with suppress(UserError, AssertionError, RuntimeError), torch.no_grad():
            _create(name, **options).eval()(torch.zeros(1, 3, *_PROBE_SIZE))
            return dict(options), None
    _, height, width = published.input_size
    logging.getLogger(__name__).warning(f"{name} runs only at {width}x{height}, so it sees images resized to that.")
    return {}, (height, width)


def _create(name: str, **options: Any) -> Any:
    import timm

    try:
        return timm.create_model(name, features_only=True, **options)
    except Exception as error:  # timm passes on whatever the model's class or the hub raises
        raise UserError(
            f"timm could not make {name} as a backbone ({error}). "
            "Check the connection if its weights have to be downloaded, or choose another model."
        ) from None
