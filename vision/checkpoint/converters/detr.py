"""DETR checkpoints, such as facebook/detr-resnet-50, as a timm backbone, the linear neck and the classic head."""

from typing import Any

from vision.checkpoint.checkpoint import Checkpoint
from vision.checkpoint.converters.hub_config import categories, preprocessing, require
from vision.checkpoint.hub import Published
from vision.checkpoint.state_dicts import Renames, renamed
from vision.config import validated
from vision.structures import Sizing

_RENAMES: Renames = {
    r"num_batches_tracked$": None,
    r"^model\.backbone\.(conv_encoder\.)?": "backbone.",
    r"^model\.input_projection": "neck.project.0",
    r"^model\.query_position_embeddings\.weight": "head.query_positions",
    r"^model\.decoder\.layernorm": "head.norm",
    r"^model\.(encoder|decoder)\.layers": r"head.\1",
    r"\.self_attn_layer_norm": ".around_attention.norm",
    r"\.encoder_attn_layer_norm": ".around_cross_attention.norm",
    r"\.final_layer_norm": ".around_feed_forward.norm",
    r"\.self_attn\.": ".attention.",
    r"\.encoder_attn\.": ".cross_attention.",
    r"\.(q|k|v)_proj": r".qkv.\1",
    r"\.(out|o)_proj": ".out",
    r"^(head\.\w+\.\d+)(\.mlp)?\.fc1": r"\1.feed_forward.up",
    r"^(head\.\w+\.\d+)(\.mlp)?\.fc2": r"\1.feed_forward.down",
    r"^class_labels_classifier": "head.classify",
    r"^bbox_predictor\.layers\.2": "head.locate.out",
    r"^bbox_predictor\.layers": "head.locate.hidden",
}
_DEFAULTS: dict[str, Any] = {  # transformers' own, for what a config leaves out
    "backbone": "resnet50",
    "d_model": 256,
    "num_queries": 100,
    "encoder_layers": 6,
    "decoder_layers": 6,
    "encoder_attention_heads": 8,
    "decoder_attention_heads": 8,
    "decoder_ffn_dim": 2048,
    "dropout": 0.1,
}


def read_detr(published: Published, config: dict[str, Any]) -> Checkpoint:
    config = _DEFAULTS | config
    backbone = config.get("backbone_config") or {"backbone": config["backbone"]}
    require(published.source, backbone, model_type="timm_backbone", output_stride=None)
    require(
        published.source,
        config,
        activation_function="relu",
        position_embedding_type="sine",
        dilation=False,
        encoder_attention_heads=config["decoder_attention_heads"],
    )
    settings = {
        "model.backbone.name": backbone["backbone"],
        "model.neck.name": "linear",
        "model.head.name": "classic",
        "model.head.width": config["d_model"],
        "model.head.queries": config["num_queries"],
        "model.head.encoder_layers": config["encoder_layers"],
        "model.head.layers": config["decoder_layers"],
        "model.head.heads": config["decoder_attention_heads"],
        "model.head.hidden": config["decoder_ffn_dim"],
        "model.head.dropout": config["dropout"],
    }
    sizing, normalisation = preprocessing(published, Sizing(800, 1333))
    tensors = renamed(published.tensors(), _RENAMES)
    for key in [key for key in tensors if key.endswith(".running_var")]:  # unused, but part of a batch norm's state
        tensors[key.replace("running_var", "num_batches_tracked")] = tensors[key].new_zeros(()).long()
    return Checkpoint(
        validated(settings, published.source).model,
        {"kind": "timm", "name": backbone["backbone"], "strides": [32], **normalisation},
        categories(config, len(tensors["head.classify.bias"]) - 1),
        sizing,
        tensors,
    )
