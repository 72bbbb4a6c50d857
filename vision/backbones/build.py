"""From a spec, which is plain data, to a backbone without weights."""

import inspect
from typing import Any

from vision.backbones.base import Backbone
from vision.backbones.pyramid import SimplePyramid
from vision.errors import UserError
from vision.utils.registry import is_plugin, lookup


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


def build_backbone(spec: dict[str, Any], drop_path: float = 0.0, pretrained: bool = False) -> Backbone:
    """The registered backbone `spec["kind"]`, with the rest of `spec` as its options.

    Only with `pretrained` may it download anything, if it is one that fetches its own weights.
    `drop_path` is the rate of stochastic depth.
    """
    options = dict(spec)
    kind = options.pop("kind")
    factory, normalisation = lookup("backbone", kind), {}
    if not is_plugin("backbone", kind):
        normalisation = {name: options.pop(name) for name in ("mean", "std") if name in options}
        if "windows" in spec and kind != "vit":
            raise UserError("`windows` applies only to our ViT. Remove it for this backbone.")
        if kind == "vit":
            options.pop("strides", None)  # they are the pyramid's
    if drop_path:
        if is_plugin("backbone", kind) and not takes(kind, "drop_path"):
            raise UserError(f"The backbone '{kind}' takes no drop_path. Set it to 0, or add that argument.")
        options["drop_path"] = drop_path
    if takes(kind, "pretrained"):
        options["pretrained"] = pretrained

    backbone = factory(**options)
    if not (isinstance(backbone, Backbone) and hasattr(backbone, "channels") and hasattr(backbone, "strides")):
        raise UserError(f"The backbone '{kind}' must be a vision.backbones.Backbone that sets channels and strides.")
    for name, values in normalisation.items():
        setattr(backbone, name, tuple(values))
    if backbone.plain:
        backbone = SimplePyramid(backbone, spec.get("strides"))
    backbone.spec = spec
    if not is_plugin("backbone", kind):  # timm's may change between its releases
        backbone.spec = spec | {"mean": list(backbone.mean), "std": list(backbone.std)}
    return backbone


def takes(kind: str, argument: str) -> bool:
    """Whether the registered backbone `kind` declares this argument."""
    return argument in inspect.signature(lookup("backbone", kind)).parameters


def for_new_run(spec: dict[str, Any], pretrained: bool) -> dict[str, Any]:
    """`spec` with batch norm set to train if, and only if, the weights are not `pretrained`."""
    if spec["kind"] != "timm":
        return spec
    spec = {key: value for key, value in spec.items() if key != "train_batch_norm"}
    if not pretrained:
        spec["train_batch_norm"] = True
    return spec
