"""The .pth files that the `rfdetr` package writes. What they record of their network differs between its releases."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from vision.checkpoint.checkpoint import Checkpoint
from vision.checkpoint.converters.hub_config import UNUSED_ROW, require
from vision.checkpoint.converters.rf_detr import VIT, rf_detr_checkpoint
from vision.checkpoint.state_dicts import StateDict, check_finite, count_under, read_torch_file, renamed, under
from vision.errors import UserError, listing
from vision.structures import Category, Sizing

_SUPPORTED = {
    "segmentation_head": False,
    "use_grouppose_keypoints": False,
    "backbone_lora": False,
    "projector_scale": ["P4"],
    "num_channels": 3,
    "two_stage": True,
    "bbox_reparam": True,
    "lite_refpoint_refine": True,
    "layer_norm": True,
}
# What the weights do not show, for files that do not record it either: Base has patch 14, and Nano to Large have 16.
_BY_PATCH: dict[int, dict[str, Any]] = {
    14: {"num_windows": 4, "out_feature_indexes": [2, 5, 8, 11], "resolution": 560},
    16: {"num_windows": 2, "out_feature_indexes": [3, 6, 9, 12]},
}
_HEADS = {"sa_nheads": 8, "ca_nheads": 16}
_VIT_HEAD_WIDTH = 64
_PROJECTOR_EPS = 1e-6
_COCO_ROWS = 91


def read_rf_detr_package(path: Path) -> Checkpoint:
    content = read_torch_file(path)
    tensors = _weights(content, path)
    args = content.get("args") or content.get("hyper_parameters") or {}
    recorded = (args if isinstance(args, dict) else vars(args)) | (content.get("model_config") or {})
    recorded = {key: value for key, value in recorded.items() if value is not None}
    require(path, recorded, **_SUPPORTED)

    patch = tensors[f"{VIT}embeddings.patch_embeddings.projection.weight"].shape[-1]
    grid = round((tensors[f"{VIT}embeddings.position_embeddings"].shape[1] - 1) ** 0.5)
    settings = {"resolution": grid * patch} | _HEADS | _BY_PATCH.get(patch, {}) | recorded
    sizing = Sizing(settings["resolution"], antialias=False)
    checkpoint = rf_detr_checkpoint(path, _transformers_config(settings, tensors), tensors, sizing, {})

    names = _class_names(path, recorded, len(checkpoint.categories), is_legacy=not isinstance(args, dict))
    return replace(checkpoint, categories=[Category(row, name) for row, name in enumerate(names)])


def _weights(content: dict[str, Any], path: Path) -> StateDict:
    tensors = content.get("model") or under("model.", content.get("state_dict", {})) or content
    tensors = renamed(tensors, {r"^_orig_mod\.": "", r"^_kp_active_mask$": None})
    if not any(key.startswith(VIT) for key in tensors):
        raise UserError(
            f"{path} is a PyTorch file, but holds no RF-DETR. Give a .pth that rfdetr wrote, one of our model files, "
            "or the folder of a DETR or RF-DETR that transformers saved."
        )
    check_finite(tensors, path)
    return tensors


def _transformers_config(settings: dict[str, Any], tensors: StateDict) -> dict[str, Any]:
    """The network in transformers' terms. Where the weights show a size, they are believed."""
    groups = count_under("transformer.enc_output.", tensors)
    queries, width = tensors["query_feat.weight"].shape
    samples = len(tensors["transformer.decoder.layers.0.cross_attn.attention_weights.bias"])
    return {
        "backbone_config": {
            "model_type": "rf_detr_dinov2",
            "num_hidden_layers": count_under(f"{VIT}encoder.layer.", tensors),
            "num_attention_heads": len(tensors[f"{VIT}layernorm.weight"]) // _VIT_HEAD_WIDTH,
            "num_windows": settings["num_windows"],
            "out_indices": settings["out_feature_indexes"],
        },
        "c2f_num_blocks": count_under("backbone.0.projector.stages.0.0.m.", tensors),
        "layer_norm_eps": _PROJECTOR_EPS,
        "d_model": width,
        "num_queries": queries // groups,
        "group_detr": groups,
        "decoder_layers": count_under("transformer.decoder.layers.", tensors),
        "decoder_self_attention_heads": settings["sa_nheads"],
        "decoder_cross_attention_heads": settings["ca_nheads"],
        "decoder_n_points": samples // settings["ca_nheads"],
        "decoder_ffn_dim": len(tensors["transformer.decoder.layers.0.linear1.bias"]),
        "dropout": 0.0,
    }


def _class_names(path: Path, recorded: dict[str, Any], rows: int, is_legacy: bool) -> list[str]:
    """A name for each row of the class layer. Rows that stand for no class stay, as they take part in the ranking."""
    from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights  # slow to import

    coco = [UNUSED_ROW, *FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"][1:]]  # by COCO's ids
    given = recorded.get("class_names") or []
    names = list(given.values() if isinstance(given, dict) else given)
    if rows == _COCO_ROWS and names in ([], [name for name in coco if name != UNUSED_ROW]):
        return coco
    if not names:
        return [f"LABEL_{row}" for row in range(rows)]
    if is_legacy and len(names) != rows:
        names = _placed_legacy_names(path, names, rows, recorded.get("num_classes"))
    return names[:rows] + [UNUSED_ROW] * (rows - len(names))


def _placed_legacy_names(path: Path, names: list[str], rows: int, counted: int | None) -> list[str]:
    """Releases up to 1.5 leave parent categories out of the names, and do not record which rows those have."""
    cause = f"{path} is of rfdetr 1.5 or older, and names {len(names)} classes ({listing(names, 3)}) for {rows} rows."
    remedy = f"save it again with a name for each row in args.class_names, and '{UNUSED_ROW}' for a spare one."
    if len(names) > rows or counted not in (len(names), len(names) + 1):
        raise UserError(f"{cause} It does not tell which row is which: {remedy}")
    if counted == len(names):
        first_row, data = 0, "data whose classes are numbered from 0"
    else:
        first_row, data = 1, "Roboflow's COCO exports, which begin with a parent category"
    logging.getLogger(__name__).warning(
        f"{cause} '{names[0]}' is taken to be row {first_row}, as for {data}. If it was trained on other data, every "
        f"name may be off by one: check a prediction and, if so, {remedy}"
    )
    return [UNUSED_ROW] * first_row + names
