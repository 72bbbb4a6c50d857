"""Read timm's and transformers' Swin and ViT checkpoints as specs and weights of our own networks."""

import math
import re
from typing import Any

import torch

from vision.checkpoint.hub import Published
from vision.checkpoint.state_dicts import Renames, StateDict, count_under, renamed
from vision.errors import UserError

_TIMM_BLOCK: Renames = {
    r"\.norm1\.": ".around_attention.norm.",
    r"\.norm2\.": ".around_feed_forward.norm.",
    r"\.attn\.proj\.": ".attention.out.",
    r"\.attn\.": ".attention.",
    r"\.mlp\.fc1\.": ".feed_forward.up.",
    r"\.mlp\.fc2\.": ".feed_forward.down.",
}
_TIMM_SWIN: Renames = {
    r"^head\.|^norm\.|attn_mask$|relative_position_index$": None,
    **_TIMM_BLOCK,
    r"relative_position_bias_table": "relative_bias",
    r"^patch_embed\.": "layers.0.0.",
    r"\.downsample\.": ".0.",
    r"\.(proj|reduction)\.": ".project.",
}
_TIMM_VIT: Renames = {
    r"^head(_dist)?\.": None,
    **_TIMM_BLOCK,
    r"\.ls1\.gamma": ".around_attention.scale",
    r"\.ls2\.gamma": ".around_feed_forward.scale",
    r"^patch_embed\.proj\.": "embedding.project.",
}
_TRANSFORMERS_TO_TIMM_VIT: Renames = {
    r"^(vit|dinov2|dinov2_with_registers)\.": "",
    r"^(classifier|pooler)\.|mask_token$": None,
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.register_tokens": "reg_token",
    r"^embeddings\.": "",
    r"^layernorm\.": "norm.",
    r"^(encoder\.layer|layers)\.": "blocks.",
    r"\.attention\.(q|k|v)_proj": r".attn.qkv.\1",
    r"\.attention\.o_proj": ".attn.proj",
    r"\.attention\.attention\.(q|k|v)\w+": r".attn.qkv.\1",
    r"\.attention\.output\.dense": ".attn.proj",
    r"\.layernorm_before": ".norm1",
    r"\.layernorm_after": ".norm2",
    r"\.intermediate\.dense": ".mlp.fc1",
    r"\.output\.dense": ".mlp.fc2",
    r"\.layer_scale(\d)\.lambda1": r".ls\1.gamma",
}
# The keys alone cannot tell these from timm's variants with another activation, head count or pooling.
_TIMM_VITS = r"(vit|deit3?)_(tiny|small|base|large)(_distilled)?_patch\d+_((reg4_)?dinov2|\d+)"
_TIMM_HEAD_WIDTH = 64


def read_backbone(source: str) -> tuple[dict[str, Any], StateDict]:
    """The spec for `build_backbone`, and the weights of the Swin or ViT in it."""
    checkpoint = Published(source)
    config = checkpoint.settings()
    kind = str(config.get("architecture") or config.get("model_type"))
    try:
        if kind in ("vit", "dinov2", "dinov2_with_registers"):
            spec, tensors = transformers_vit(config, checkpoint.tensors())
            processor = checkpoint.settings("preprocessor_config.json")
            return spec | {"mean": processor["image_mean"], "std": processor["image_std"]}, tensors
        if kind.startswith("swin_") and "_s3_" not in kind:
            spec, tensors = _timm_swin(checkpoint.tensors())
        elif re.fullmatch(_TIMM_VITS, kind):
            spec, tensors = _timm_vit(checkpoint.tensors())
        else:
            raise UserError(
                f"{source} holds a '{kind}', which our Swin and ViT cannot load. They take timm's Swin, ViT, DeiT and "
                "DINOv2 and transformers' ViT and DINOv2. For any other timm model, give its name without 'timm/'."
            )
        return spec | {key: config["pretrained_cfg"][key] for key in ("mean", "std")}, tensors
    except KeyError as error:
        raise UserError(
            f"{source} lacks {error}, so it is incomplete or an unsupported variant of '{kind}'. Use another."
        ) from None


def transformers_vit(config: dict[str, Any], tensors: StateDict) -> tuple[dict[str, Any], StateDict]:
    if config.get("hidden_act", "gelu") != "gelu" or config.get("use_swiglu_ffn"):
        raise UserError("This ViT's hidden_act or use_swiglu_ffn is not supported. Use one with a plain GELU network.")
    spec, tensors = _timm_vit(renamed(tensors, _TRANSFORMERS_TO_TIMM_VIT))
    return spec | {
        "heads": config.get("num_attention_heads", 12),  # the defaults are transformers'
        "eps": config.get("layer_norm_eps", 1e-12 if config["model_type"] == "vit" else 1e-6),
        "antialias": config["model_type"] not in ("vit", "dinov2"),
    }, tensors


def _timm_swin(tensors: StateDict) -> tuple[dict[str, Any], StateDict]:
    if "layers.0.downsample.reduction.weight" in tensors:  # older files merge at a stage's end, not at the next's start
        tensors = {_next_number(key, r"(?<=layers\.)\d+(?=\.downsample)"): tensor for key, tensor in tensors.items()}
    stages = range(count_under("layers.", tensors))
    biases = [tensors[f"layers.{stage}.blocks.0.attn.relative_position_bias_table"] for stage in stages]
    spec = {
        "kind": "swin",
        "width": len(tensors["patch_embed.proj.weight"]),
        "depths": [count_under(f"layers.{stage}.blocks.", tensors) for stage in stages],
        "heads": [bias.shape[1] for bias in biases],
        "window": (math.isqrt(len(biases[0])) + 1) // 2,
    }
    tensors = renamed(tensors, _TIMM_SWIN)
    return spec, {_next_number(key, r"(?<=blocks\.)\d+").replace("blocks.", ""): t for key, t in tensors.items()}


def _timm_vit(tensors: StateDict) -> tuple[dict[str, Any], StateDict]:
    tensors = renamed(tensors, _TIMM_VIT)
    width, _, patch, _ = tensors["embedding.project.weight"].shape
    tensors["embedding.project.weight"] = tensors["embedding.project.weight"].flatten(1)

    # The positions of CLS and its fellows are constants, so they fold into the tokens themselves.
    prefix = torch.cat([tensors.pop(key)[0] for key in ("cls_token", "dist_token", "reg_token") if key in tensors])
    positions = tensors.pop("pos_embed")[0]
    grid = math.isqrt(len(positions))
    placed = len(positions) - grid**2
    prefix[:placed] += positions[:placed]
    spec = {
        "kind": "vit",
        "width": width,
        "depth": count_under("blocks.", tensors),
        "heads": width // _TIMM_HEAD_WIDTH,
        "hidden": len(tensors["blocks.0.feed_forward.up.weight"]),
        "patch": patch,
        "grid": grid,
        "registers": len(prefix) - 1,
        "layer_scale": 1.0 if "blocks.0.around_attention.scale" in tensors else None,
    }
    return spec, tensors | {"embedding.prefix": prefix, "embedding.positions": positions[placed:]}


def _next_number(key: str, pattern: str) -> str:
    return re.sub(pattern, lambda number: str(int(number[0]) + 1), key)
