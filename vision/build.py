"""The only place where a model's config becomes objects."""

from typing import Any

from torch import nn

from vision.backbones import Backbone, build_backbone, create_backbone
from vision.backbones.create import for_new_run
from vision.config import ClassicHeadConfig, ModelConfig
from vision.detr.classic_head import ClassicHead
from vision.detr.deformable_head import DeformableHead
from vision.detr.detector import Detector
from vision.detr.necks import C2fNeck, DeformableEncoder, LinearNeck, PyramidNeck
from vision.fusion import TwoCameras
from vision.model_format import model_file

_NECKS = {"pyramid": PyramidNeck, "linear": LinearNeck, "c2f": C2fNeck}
_DEFAULT_STRIDES = {"deformable": [8, 16, 32], "classic": [32]}
_ENCODER_POINTS = 4


def build_detector(config: ModelConfig, classes: int, backbone: Backbone | None = None) -> Detector:
    backbone = backbone or configured_backbone(config)
    head, options = config.head, config.head.model_dump(exclude={"name"})
    neck_options = config.neck.model_dump(include={"blocks", "eps"}, exclude_none=True)
    neck: Any = _NECKS[config.neck.name](backbone.channels, head.width, **neck_options)
    encoder: nn.Module = nn.Identity()
    if layers := config.neck.encoder_layers:
        encoder = DeformableEncoder(head.width, neck.levels, layers, head.heads, head.hidden, _ENCODER_POINTS)
    if isinstance(head, ClassicHeadConfig):
        return Detector(backbone, neck, encoder, ClassicHead(classes, **options))
    return Detector(backbone, neck, encoder, DeformableHead(classes, neck.levels, **options))


def configured_backbone(model: ModelConfig, spec: dict[str, Any] | None = None) -> Backbone:
    """Given a `spec`, it is built from that without weights, for a checkpoint to fill."""
    config = model.backbone
    if spec is None:
        backbone = _named_backbone(model, "thermal" if model.cameras == "thermal" else "visible")
    elif config.pretrained:
        backbone = build_backbone(for_new_run(spec, pretrained=True), config.drop_path)
    else:  # a run from random weights goes on as it began, and in format version 1 that was with batch norm frozen
        backbone = build_backbone(spec, config.drop_path)
    if model.cameras == "both":
        backbone = TwoCameras(backbone, str(model.frame), model.fusion.shared, model.fusion.name == "deformable")
        if spec is None and not model.fusion.shared and model_file(config.name):
            backbone.thermal = _named_backbone(model, "thermal")
    if config.checkpointing:
        backbone.set_checkpointing(True)
    if config.freeze:
        backbone.freeze(None if config.freeze == "all" else config.freeze)
    return backbone


def _named_backbone(model: ModelConfig, camera: str) -> Backbone:
    config = model.backbone
    strides = config.strides or _DEFAULT_STRIDES[model.head.name]
    return create_backbone(
        config.name,
        config.pretrained,
        strides=strides,
        drop_path=config.drop_path,
        windows=config.windows,
        camera=camera,
    )
