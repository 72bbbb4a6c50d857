"""Swin-T and ViT-S, forward + backward, beside timm, torchvision and transformers."""

from collections.abc import Callable
from functools import partial

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn

import vision
from benchmarks.timing import race, report
from vision.runtime.device import Hardware

Rival = tuple[nn.Module, Callable[[nn.Module, Tensor], Tensor]]  # a model, and how to get its last features


def swins(side: int) -> dict[str, Rival]:
    name = "swin_tiny_patch4_window7_224"
    config = transformers.SwinConfig(image_size=side, drop_path_rate=0.0)
    return {
        "viper": (vision.create_backbone("swin_tiny", False), lambda model, x: model(x)[-1]),
        "timm": (timm.create_model(name, img_size=side, drop_path_rate=0), lambda model, x: model.forward_features(x)),
        "torchvision": (_without_stochastic_depth(torchvision.models.swin_t().features), lambda model, x: model(x)),
        "transformers": (transformers.SwinModel(config), lambda model, x: model(x).last_hidden_state),
    }


def vits(side: int) -> dict[str, Rival]:
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=side)
    plain = torchvision.models.VisionTransformer(side, 14, 12, 6, 384, 1536)  # it has no layer scale
    return {
        "viper": (vision.create_backbone("vit_small", False).body, lambda model, x: model(x)[-1]),
        "timm": (
            timm.create_model("vit_small_patch14_dinov2", img_size=side),
            lambda model, x: model.forward_features(x),
        ),
        "torchvision": (plain, lambda model, x: model(x)),
        "transformers": (transformers.Dinov2Model(config), lambda model, x: model(x).last_hidden_state),
    }


def _without_stochastic_depth(model: nn.Module) -> nn.Module:
    for module in model.modules():
        if isinstance(module, torchvision.ops.StochasticDepth):
            module.p = 0.0
    return model


def _step(hardware: Hardware, rival: Rival, images: Tensor) -> None:
    model, features = rival
    with hardware.autocast():
        result = features(model, images)
    result.backward(result.detach())
    model.zero_grad()


def main() -> None:
    hardware = Hardware.choose("cpu")
    # Swin's windows tile 448 px exactly; at most other sizes they need padding.
    for name, rivals, side in (("Swin-T", swins, 448), ("Swin-T", swins, 512), ("ViT-S", vits, 448)):
        images = torch.randn(2, 3, side, side)
        steps = {key: partial(_step, hardware, rival, images) for key, rival in rivals(side).items()}
        report(f"{name}, 2 images of {side} px, {hardware.precision}", race(steps, rounds=3))


if __name__ == "__main__":
    main()
