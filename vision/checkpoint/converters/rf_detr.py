"""RF-DETR checkpoints as our ViT, the c2f neck and the deformable head."""

from typing import Any

from vision.checkpoint.checkpoint import Checkpoint
from vision.checkpoint.converters.backbones import transformers_vit
from vision.checkpoint.converters.hub_config import categories, preprocessing, require
from vision.checkpoint.hub import Published
from vision.checkpoint.state_dicts import Renames, StateDict, renamed, under
from vision.config import validated
from vision.structures import Sizing

VIT = "backbone.0.encoder.encoder."
_DEFAULTS: dict[str, Any] = {  # transformers' own, for what a config leaves out
    "c2f_num_blocks": 3,
    "layer_norm_eps": 1e-5,
    "d_model": 256,
    "num_queries": 300,
    "group_detr": 13,
    "decoder_layers": 3,
    "decoder_self_attention_heads": 8,
    "decoder_cross_attention_heads": 16,
    "decoder_n_points": 4,
    "decoder_ffn_dim": 2048,
    "dropout": 0.1,
}
_VIT_DEFAULTS = {"model_type": "rf_detr_dinov2", "num_hidden_layers": 12, "num_windows": 4, "image_size": 224}
_TRANSFORMERS_TO_ORIGINAL: Renames = {  # transformers saves either its own key names or the authors'
    r"^model\.": "",
    r"^backbone\.backbone\.": VIT,
    r"^backbone\.projector\.layer_norm": "backbone.0.projector.stages.0.1",
    r"^backbone\.projector\.projector_layer": "backbone.0.projector.stages.0.0",
    r"\.bottlenecks\.": ".m.",
    r"\.conv(\d)\.": r".cv\1.",
    r"^(decoder\.|enc_out)": r"transformer.\1",
    r"^transformer\.decoder\.layernorm": "transformer.decoder.norm",
    r"^reference_point_embed": "refpoint_embed",
    r"\.self_attn_layer_norm": ".norm1",
    r"\.cross_attn_layer_norm": ".norm2",
    r"(decoder\.layers\.\d+)\.layer_norm": r"\1.norm3",
    r"(decoder\.layers\.\d+)\.mlp\.fc": r"\1.linear",
    r"\.self_attn\.o_proj": ".self_attn.out_proj",
    r"\.self_attn\.(q|k|v)_proj": r".attention.qkv.\1",
}
_RENAMES: Renames = {
    r"^backbone\.0\.projector\.stages\.0\.0\.cv1": "neck.enter",
    r"^backbone\.0\.projector\.stages\.0\.0\.cv2": "neck.leave",
    r"^backbone\.0\.projector\.stages\.0\.0\.m\.(\d+)\.cv1": r"neck.blocks.\1.0",
    r"^backbone\.0\.projector\.stages\.0\.0\.m\.(\d+)\.cv2": r"neck.blocks.\1.1",
    r"^backbone\.0\.projector\.stages\.0\.1": "neck.norm",
    r"\.bn\.": ".norm.",
    r"^transformer\.enc_output\.(\d+)": r"head.proposers.\1.project",
    r"^transformer\.enc_output_norm\.(\d+)": r"head.proposers.\1.norm",
    r"^transformer\.enc_out_class_embed\.(\d+)": r"head.proposers.\1.classify",
    r"^transformer\.enc_out_bbox_embed\.(\d+)": r"head.proposers.\1.locate",
    r"^transformer\.decoder\.layers": "head.blocks",
    r"^transformer\.decoder\.norm": "head.norm",
    r"^transformer\.decoder\.ref_point_head": "head.place",
    r"^class_embed": "head.classify",
    r"^bbox_embed": "head.locate",
    r"^query_feat\.weight": "head.query_content",
    r"^refpoint_embed\.weight": "head.query_moves",
    r"(place\.layers\.1|locate\.layers\.2)": r"\1.out",
    r"\.layers\.\d\.out": ".out",
    r"\.layers\.": ".hidden.",
    r"\.self_attn\.in_proj_": ".attention.qkv.",
    r"\.self_attn\.out_proj": ".attention.out",
    r"\.cross_attn\.sampling_offsets": ".cross_attention.offsets",
    r"\.cross_attn\.attention_weights": ".cross_attention.weights",
    r"\.cross_attn\.value_proj": ".cross_attention.value",
    r"\.cross_attn\.output_proj": ".cross_attention.out",
    r"\.norm1\.": ".around_attention.norm.",
    r"\.norm2\.": ".around_cross_attention.norm.",
    r"\.norm3\.": ".around_feed_forward.norm.",
    r"\.linear1\.": ".feed_forward.up.",
    r"\.linear2\.": ".feed_forward.down.",
}


def read_rf_detr(published: Published, config: dict[str, Any]) -> Checkpoint:
    vit_config = _VIT_DEFAULTS | config["backbone_config"]
    config = _DEFAULTS | config | {"backbone_config": vit_config}
    require(
        published.source, config, activation_function="silu", decoder_activation_function="relu", num_feature_levels=1
    )
    require(published.source, vit_config, apply_layernorm=True)
    stored = renamed(published.tensors(), _TRANSFORMERS_TO_ORIGINAL)
    sizing, normalisation = preprocessing(published, Sizing(vit_config["image_size"], antialias=False))
    return rf_detr_checkpoint(published.source, config, stored, sizing, normalisation)


def rf_detr_checkpoint(
    source: object, config: dict[str, Any], stored: StateDict, sizing: Sizing, normalisation: dict[str, Any]
) -> Checkpoint:
    """`config` is in transformers' terms, and `stored` has the authors' key names. `normalisation` may be empty."""
    vit_config = config["backbone_config"]
    vit = under(VIT, stored)
    stored = {key: tensor for key, tensor in stored.items() if not key.startswith(VIT)}
    spec, vit = transformers_vit(vit_config, vit)
    tensors = renamed(stored, _RENAMES) | {f"backbone.{key}": tensor for key, tensor in vit.items()}
    for table in ("head.query_content", "head.query_moves"):
        tensors[table] = tensors[table].unflatten(0, (config["group_detr"], -1))

    # Stage n is the output of block n - 1, and yet it is block n that attends globally.
    stages = vit_config.get("out_indices") or [int(name.removeprefix("stage")) for name in vit_config["out_features"]]
    spec |= {
        "depth": max(stages),
        "windows": vit_config["num_windows"],
        "outputs": [stage - 1 for stage in stages],
        "global_blocks": stages,
        **normalisation,
    }
    never_read = tuple(f"backbone.blocks.{block}." for block in range(max(stages), vit_config["num_hidden_layers"]))
    settings = {
        "model.backbone.name": "rf_detr_vit",
        "model.backbone.windows": vit_config["num_windows"],
        "model.neck.name": "c2f",
        "model.neck.blocks": config["c2f_num_blocks"],
        "model.neck.eps": config["layer_norm_eps"],
        "model.head.width": config["d_model"],
        "model.head.queries": config["num_queries"],
        "model.head.layers": config["decoder_layers"],
        "model.head.heads": config["decoder_self_attention_heads"],
        "model.head.cross_heads": config["decoder_cross_attention_heads"],
        "model.head.hidden": config["decoder_ffn_dim"],
        "model.head.points": config["decoder_n_points"],
        "model.head.dropout": config["dropout"],
        "model.head.groups": config["group_detr"],
        "model.head.dense": False,
        "model.head.refine": False,
    }
    return Checkpoint(
        validated(settings, source).model,
        spec,
        categories(config, len(tensors["head.classify.bias"])),
        sizing,
        {key: tensor for key, tensor in tensors.items() if not key.startswith(never_read)},
    )
