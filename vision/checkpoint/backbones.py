"""From a name to a backbone with its weights."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vision.backbones import PRESETS, Backbone, SimplePyramid, Swin, build_backbone, for_new_run
from vision.backbones.base import STRIDES
from vision.checkpoint.converters.backbones import read_backbone
from vision.checkpoint.model_file import model_file, read_model_file
from vision.checkpoint.state_dicts import StateDict, check_finite, is_torch_file, load_exactly, under
from vision.config import ModelConfig
from vision.config.build import backbone_of
from vision.errors import UserError, suggestion
from vision.utils.registry import HOW_TO_REGISTER, is_plugin


def create_backbone(
    name: str | Path,
    pretrained: bool = True,
    *,
    strides: Sequence[int] | None = None,
    drop_path: float = 0.0,
    windows: int | None = None,
    checkpointing: bool = False,
    camera: str = "visible",
    **options: Any,
) -> Backbone:
    """A network that maps images [B, 3, H, W] to a list of NCHW maps, with `channels`, `strides`, `mean` and `std`.

    Args:
        name: A preset, a timm model, the hub id or folder of a Swin or ViT, a model file or a registered backbone.
        pretrained: Whether to load its weights.
        strides: The maps to return; by default all from 4 up, or those that a model file was trained with.
        drop_path: Stochastic depth at the last block.
        windows: Cut a ViT's attention into so many windows each way, in all but every third block.
        checkpointing: Recompute activations in the backward pass.
        camera: "visible" or "thermal", for a model file that has a backbone for each.
        options: Those of a registered backbone.
    """
    if camera not in ("visible", "thermal"):
        raise UserError(f"'{camera}' is not a camera. Use visible or thermal.")
    name = str(name)
    if options and not is_plugin("backbone", name):
        raise UserError(f"The backbone {name} has no option {', '.join(options)}.")
    if strides is not None:
        options["strides"] = list(strides)
    if windows is not None:
        options["windows"] = windows

    if is_plugin("backbone", name):
        if "kind" in options:
            raise UserError(f"The backbone {name} cannot have an option named 'kind'. Rename that argument.")
        backbone = backbone_of({"kind": name} | options, drop_path, pretrained)
    elif path := model_file(name):
        description, tensors = read_model_file(path)
        backbone = backbone_of(for_new_run(description["backbone"] | options, pretrained), drop_path)
        if pretrained:
            own = under(body_prefix(tensors, camera), tensors)
            if backbone.state_dict().keys() - own.keys():
                own = _later_stages(description, backbone, name) | own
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
        backbone = build_backbone(spec, drop_path, pretrained)
        check_finite(backbone.state_dict(), f"timm's {name}")
    if checkpointing:
        backbone.set_checkpointing(True)
    return backbone


def configured_backbones(model: ModelConfig) -> list[Backbone]:
    """The backbone that `model` names and, if that is a file and the cameras do not share it, the thermal camera's."""
    config, cameras = model.backbone, ["thermal" if model.cameras == "thermal" else "visible"]
    if not model.fusion.shared and model_file(config.name):
        cameras.append("thermal")
    options: dict[str, Any] = config.options() | {"drop_path": config.drop_path}
    file = model_file(config.name)
    spec: dict[str, Any] = read_model_file(file)[0]["backbone"] if file else {"kind": config.name}
    if not is_plugin("backbone", spec["kind"]):  # a user's backbone chooses its own strides
        usual = [8, 16] if config.strides == "auto" and spec.get("strides") == [8, 16] else [8, 16, 32]
        options.setdefault("strides", [32] if model.head.name == "classic" else usual)
    return [create_backbone(config.name, config.pretrained, camera=camera, **options) for camera in cameras]


def body_prefix(tensors: StateDict, camera: str) -> str:
    """Where a detector's weights hold the backbone for this camera: its own, or else the only one."""
    if camera == "thermal" and under("backbone.thermal.", tensors):
        return "backbone.thermal."
    return "backbone.colour." if under("backbone.colour.", tensors) else "backbone."


def _later_stages(description: dict[str, Any], backbone: Backbone, file: str) -> StateDict:
    """A run without the coarsest levels has left out the last stages. They come from the weights that it began with."""
    spec, config = description["backbone"], description["model"]["backbone"]
    coarsest = max(spec.get("strides") or STRIDES)
    if isinstance(backbone, SimplePyramid) or is_plugin("backbone", spec["kind"]) or backbone.strides[-1] <= coarsest:
        return {}
    origin = config["name"]
    if not config["pretrained"] or model_file(origin):
        raise UserError(f"{file} has no stages past stride {coarsest}. Ask for no coarser strides than that.")
    logging.getLogger(__name__).warning(f"{file} has no stages past stride {coarsest}, so those come from {origin}.")
    return create_backbone(origin, strides=backbone.strides).state_dict()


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
            f"Use one of {', '.join(PRESETS)}, a timm model's name, or a hub id or folder. {HOW_TO_REGISTER}"
        )
