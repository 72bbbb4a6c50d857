"""From a name to a backbone with its weights."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vision.backbones.base import STRIDES, Backbone
from vision.backbones.published import read_backbone
from vision.backbones.pyramid import SimplePyramid
from vision.backbones.swin import Swin
from vision.backbones.timm_model import TimmBackbone
from vision.backbones.vit import ViT
from vision.errors import UserError, suggestion
from vision.model_format import model_file, read_model_file
from vision.state_dicts import StateDict, is_torch_file, load_exactly, under


def _swin(width: int, third_depth: int) -> dict[str, Any]:
    return {
        "kind": "swin",
        "width": width,
        "depths": [2, 2, third_depth, 2],
        "heads": [width // 32 << i for i in range(4)],
    }


def _dinov2(width: int, depth: int) -> dict[str, Any]:
    shape = {"width": width, "depth": depth, "heads": width // 64}
    return {"kind": "vit", **shape, "patch": 14, "grid": 37, "layer_scale": 1.0, "antialias": False}


PRESETS: dict[str, tuple[str, dict[str, Any]]] = {  # name -> its weights, and its spec for use without them
    "swin_tiny": ("timm/swin_tiny_patch4_window7_224.ms_in1k", _swin(96, 6)),
    "swin_small": ("timm/swin_small_patch4_window7_224.ms_in22k_ft_in1k", _swin(96, 18)),
    "swin_base": ("timm/swin_base_patch4_window7_224.ms_in22k_ft_in1k", _swin(128, 18)),
    "swin_large": ("timm/swin_large_patch4_window7_224.ms_in22k_ft_in1k", _swin(192, 18)),
    "vit_tiny": (
        "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
        {"kind": "vit", "width": 192, "depth": 12, "heads": 3, "mean": [0.5] * 3, "std": [0.5] * 3},
    ),
    "vit_small": ("facebook/dinov2-small", _dinov2(384, 12)),
    "vit_base": ("facebook/dinov2-base", _dinov2(768, 12)),
    "vit_large": ("facebook/dinov2-large", _dinov2(1024, 24)),
}
_KINDS: dict[str, type[Backbone]] = {"swin": Swin, "vit": ViT, "timm": TimmBackbone}


def create_backbone(
    name: str | Path,
    pretrained: bool = True,
    *,
    strides: Sequence[int] | None = None,
    drop_path: float = 0.0,
    windows: int | None = None,
    checkpointing: bool = False,
    camera: str = "visible",
) -> Backbone:
    """`name` is a preset, a timm model, the hub id or folder of a Swin or ViT, or one of our model files.

    `strides` picks the maps to return: by default all from 4 up, or those that a model file was trained with.
    `windows` cuts a ViT's attention into that many windows each way, in all but every third block.
    `camera`, visible or thermal, chooses between the two backbones of a model file that has one for each.
    """
    if camera not in ("visible", "thermal"):
        raise UserError(f"'{camera}' is not a camera. Use visible or thermal.")
    name = str(name)
    options: dict[str, Any] = {"strides": strides and list(strides), "windows": windows}
    options = {key: value for key, value in options.items() if value is not None}
    if path := model_file(name):
        description, tensors = read_model_file(path)
        backbone = build_backbone(for_new_run(description["backbone"] | options, pretrained), drop_path)
        if pretrained:
            own = under(body_prefix(tensors, camera), tensors)
            load_exactly(backbone, _for_other_strides(own, backbone), name)
    elif is_torch_file(Path(name).expanduser()):
        raise UserError(f"{name} is a PyTorch file, which cannot serve as a backbone. Give an RF-DETR's to --init.")
    elif name in PRESETS and not pretrained:
        backbone = build_backbone(PRESETS[name][1] | options, drop_path)
    elif name in PRESETS or "/" in name or Path(name).is_dir():
        source = PRESETS[name][0] if name in PRESETS else name
        spec, tensors = read_backbone(source)
        backbone = build_backbone(spec | options, drop_path)
        if pretrained:
            body = backbone.body if isinstance(backbone, SimplePyramid) else backbone
            load_exactly(body, _for_other_strides(tensors, body), source)
    else:
        _check_timm_name(name)
        spec = for_new_run({"kind": "timm", "name": name} | options, pretrained)
        backbone = build_backbone(spec, drop_path, pretrained=pretrained)
    if checkpointing:
        backbone.set_checkpointing(True)
    return backbone


def build_backbone(spec: dict[str, Any], drop_path: float = 0.0, **extra: Any) -> Backbone:
    """The network that `spec` describes. It needs no download."""
    arguments = dict(spec)
    kind, mean, std = arguments.pop("kind"), arguments.pop("mean", None), arguments.pop("std", None)
    if "windows" in spec and kind != "vit":
        raise UserError("`windows` applies only to our ViT. Remove it for this backbone.")
    if kind == "vit":
        arguments.pop("strides", None)  # they are the pyramid's
    backbone = _KINDS[kind](**arguments, drop_path=drop_path, **extra)
    if mean and std:
        backbone.mean, backbone.std = tuple(mean), tuple(std)
    if backbone.plain:
        backbone = SimplePyramid(backbone, spec.get("strides"))
    backbone.spec = spec | {"mean": list(backbone.mean), "std": list(backbone.std)}
    return backbone


def for_new_run(spec: dict[str, Any], pretrained: bool) -> dict[str, Any]:
    """`spec` with batch norm set to train if, and only if, the weights start at random."""
    spec = {key: value for key, value in spec.items() if key != "train_batch_norm"}
    if spec["kind"] == "timm" and not pretrained:
        spec["train_batch_norm"] = True
    return spec


def body_prefix(tensors: StateDict, camera: str) -> str:
    """Where a detector's weights hold the backbone for this camera: its own, or else the only one."""
    if camera == "thermal" and under("backbone.thermal.", tensors):
        return "backbone.thermal."
    return "backbone.colour." if under("backbone.colour.", tensors) else "backbone."


def _for_other_strides(tensors: StateDict, backbone: Backbone) -> StateDict:
    """Leave out the layers of strides that are not wanted. Pyramid levels that the weights lack start fresh."""
    if isinstance(backbone, Swin):
        unused = tuple(f"layers.{stage}." for stage in range(len(backbone.stages()), len(STRIDES)))
        return {key: tensor for key, tensor in tensors.items() if not key.startswith(unused)}
    if isinstance(backbone, SimplePyramid):
        levels = backbone.levels.state_dict(prefix="levels.")
        if fresh := sorted({key.split(".")[1] for key in levels.keys() - tensors.keys()}):
            logging.getLogger(__name__).warning(f"The pyramid's levels at stride {', '.join(fresh)} start fresh.")
        return levels | {key: t for key, t in tensors.items() if key in levels or not key.startswith("levels.")}
    return tensors


def _check_timm_name(name: str) -> None:
    import timm  # slow to import, and our own backbones do without it

    if not (timm.is_model(name) and ("." not in name or name in timm.list_pretrained())):
        known = [*PRESETS, *(timm.list_pretrained() if "." in name else timm.list_models())]
        raise UserError(
            f"There is no backbone '{name}'.{suggestion(name, known)} "
            f"Use one of {', '.join(PRESETS)}, a timm model's name, or a hub id or folder."
        )
