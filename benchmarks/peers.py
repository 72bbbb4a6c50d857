"""Other libraries' detectors behind one interface: images from 0 to 255 in; a loss or our `Output` out."""

import re
from typing import Any

import timm
import torch
import transformers
from torch import Tensor, nn

from vision.backbones.adapters import faster_rcnn
from vision.backbones.base import IMAGENET_MEAN, IMAGENET_STD
from vision.ops.boxes import to_centres, to_corners
from vision.structures import Output, Targets

_SWIN = "swin_tiny_patch4_window7_224"


class Peer(nn.Module):
    size, lr, backbone_lr, clip = 320, 3e-4, 1e-4, 0.1
    early_layers: str  # matches the parameters of the backbone's first two stages
    model: Any

    def freeze_early_layers(self) -> None:
        """As our own recipes do, for more steps in the same time."""
        early = [parameter for name, parameter in self.model.named_parameters() if re.search(self.early_layers, name)]
        assert early
        for parameter in early:
            parameter.requires_grad_(False)

    def loss(self, images: Tensor, targets: Targets) -> Tensor:
        raise NotImplementedError

    def optimiser(self) -> torch.optim.Optimizer:
        groups: dict[float, list[Tensor]] = {}
        for name, parameter in self.model.named_parameters():
            pretrained = "backbone" in name and not any(part in name for part in ("projector", "fpn", "backbone.norms"))
            groups.setdefault(self.backbone_lr if pretrained else self.lr, []).append(parameter)
        rates = [{"params": parameters, "lr": lr, "peak_lr": lr} for lr, parameters in groups.items()]
        return torch.optim.AdamW(rates, weight_decay=1e-4, fused=True)

    def step(
        self, optimiser: torch.optim.Optimizer, autocast: torch.autocast, images: Tensor, targets: Targets
    ) -> None:
        with autocast:
            loss = self.loss(images, targets)
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters(), self.clip, foreach=True)
        optimiser.step()
        optimiser.zero_grad()


def _normalised(images: Tensor) -> Tensor:
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=images.device).view(2, 3, 1, 1)
    return (images / 255 - mean) / std


def _per_image(targets: Targets, labels_key: str) -> list[dict[str, Tensor]]:
    if not hasattr(targets, "counts"):  # read once, so that a timed step on a GPU does not wait for it
        targets.counts = targets.valid.sum(1).tolist()
    return [{labels_key: targets.labels[i, :n], "boxes": targets.boxes[i, :n]} for i, n in enumerate(targets.counts)]


class RFDetr(Peer):
    """rfdetr's Base, whose backbone starts from DINOv2-S. One query group is its fastest setting on a CPU."""

    size, backbone_lr = 336, 5e-5

    def __init__(self, classes: int, variant: str = "Base", groups: int = 1, graphs: bool = False) -> None:
        from rfdetr import config as rfdetr_config
        from rfdetr.models.lwdetr import build_criterion_from_config, build_model_from_config

        super().__init__()
        settings = getattr(rfdetr_config, f"RFDETR{variant}Config")(
            num_classes=classes - 1, group_detr=groups, pretrain_weights=None, device="cpu"
        )  # it adds one class of its own
        self.model = build_model_from_config(settings)
        self.criterion, _ = build_criterion_from_config(settings, rfdetr_config.TrainConfig(dataset_dir="."))
        self.graphs, self.runner = graphs, None

    def loss(self, images: Tensor, targets: Targets) -> Tensor:
        forward = self._replayed if self.graphs else self.model
        terms = self.criterion(forward(_normalised(images)), _per_image(targets, "labels"))
        return sum(terms[name] * weight for name, weight in self.criterion.weight_dict.items() if name in terms)

    def _replayed(self, images: Tensor) -> Any:
        """Through what its own trainer uses for cuda_graphs=True."""
        from rfdetr.training.cuda_graph_step import CudaGraphTrainingRunner
        from rfdetr.utilities.tensors import NestedTensor

        self.runner = self.runner or CudaGraphTrainingRunner(self.model)
        return self.runner(NestedTensor(images, torch.zeros_like(images[:, 0], dtype=torch.bool)))

    def forward(self, images: Tensor) -> Output:
        output = self.model(_normalised(images))
        return Output(output["pred_logits"].float(), output["pred_boxes"].float())


class Transformers(Peer):
    softmax = False

    def loss(self, images: Tensor, targets: Targets) -> Tensor:
        return self.model(pixel_values=_normalised(images), labels=_per_image(targets, "class_labels")).loss

    def forward(self, images: Tensor) -> Output:
        output = self.model(pixel_values=_normalised(images))
        return Output(output.logits.float(), output.pred_boxes.float(), softmax=self.softmax)


class Detr(Transformers):
    """The whole detector starts from COCO, since DETR learns almost nothing in minutes from a backbone alone."""

    softmax, lr, backbone_lr = True, 1e-4, 1e-5
    early_layers = r"backbone\.model\.(conv1|layer1|layer2)\."

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.model = transformers.DetrForObjectDetection.from_pretrained(
            "facebook/detr-resnet-50", num_labels=classes, ignore_mismatched_sizes=True
        )


def _swin_config(size: int) -> Any:
    return transformers.SwinConfig(image_size=size, out_indices=[2, 3, 4], drop_path_rate=0.0)


class RTDetr(Transformers):
    """RT-DETRv2 with its three-layer decoder, on ImageNet's Swin-T."""

    early_layers = r"swin\.(patch_embed|layers_[01])\."

    def __init__(self, classes: int) -> None:
        super().__init__()
        config = transformers.RTDetrV2Config(
            backbone_config=_swin_config(self.size), num_labels=classes, decoder_layers=3
        )
        self.model = transformers.RTDetrV2ForObjectDetection(config)
        self.model.model.backbone.model = _NormedMaps(
            timm.create_model(f"{_SWIN}.ms_in1k", True, features_only=True, out_indices=(1, 2, 3), img_size=self.size)
        )


class _NormedMaps(nn.Module):
    """timm's Swin in the place of transformers' own, which is slower."""

    def __init__(self, swin: Any) -> None:
        super().__init__()
        self.swin, self.norms = swin, nn.ModuleList(map(nn.LayerNorm, swin.feature_info.channels()))

    def forward(self, images: Tensor) -> Any:
        maps = [norm(level).permute(0, 3, 1, 2) for norm, level in zip(self.norms, self.swin(images), strict=True)]
        return transformers.modeling_outputs.BackboneOutput(feature_maps=tuple(maps))


class DeformableDetr(Transformers):
    """Two-stage, with box refinement, on three levels of Swin-T."""

    def __init__(self, classes: int, size: int) -> None:
        super().__init__()
        config = transformers.DeformableDetrConfig(
            backbone_config=_swin_config(size),
            num_labels=classes,
            num_feature_levels=3,
            two_stage=True,
            with_box_refine=True,
            auxiliary_loss=True,
            dropout=0.0,
        )
        self.model = transformers.DeformableDetrForObjectDetection(config)


class FasterRCNN(Peer):
    """torchvision's, on our Swin-T, with fewer sampled regions than its default so that a CPU gets through them."""

    clip = 1.0
    early_layers = r"body\.layers\.[01]\."

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes
        sizes = {"min_size": self.size, "max_size": self.size}
        few = {"box_batch_size_per_image": 128, "rpn_post_nms_top_n_train": 300, "rpn_post_nms_top_n_test": 300}
        self.model = faster_rcnn("swin_tiny", classes + 1, box_score_thresh=0.001, **sizes, **few)

    def loss(self, images: Tensor, targets: Targets) -> Tensor:
        objects = [
            {"labels": one["labels"] + 1, "boxes": to_corners(one["boxes"]) * self.size}
            for one in _per_image(targets, "labels")
        ]
        return sum(self.model(list(images / 255), objects).values())

    def forward(self, images: Tensor) -> Output:
        (found,) = self.model(list(images / 255))
        probs = nn.functional.one_hot(found["labels"] - 1, self.classes) * found["scores"].float()[:, None]
        return Output(probs.logit(1e-7)[None], to_centres(found["boxes"].float() / self.size)[None])
