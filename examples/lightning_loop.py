"""Train on a COCO dataset with Lightning, and save a model file that every command takes. It needs pycocotools.

python examples/lightning_loop.py train/ train/_annotations.coco.json --out mine.safetensors
"""

import lightning
import torch
import typer
from torch.utils.data import DataLoader
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
from torchvision.transforms import v2

import vision


class Detection(lightning.LightningModule):
    def __init__(self, model: vision.Model) -> None:
        super().__init__()
        self.model = model
        self.detector, self.criterion = model.detector, model.criterion  # so that Lightning finds their weights

    def training_step(self, batch: tuple) -> torch.Tensor:
        images, targets = batch
        losses = self.model.loss(images, targets)
        self.log_dict(losses, prog_bar=True, batch_size=len(images))
        return sum(losses.values())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=2e-4)


def main(images: str, labels: str, out: str = "mine.safetensors", config: str = "detr_swin", epochs: int = 50) -> None:
    augment = v2.Compose([v2.ToImage(), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)])
    coco = CocoDetection(images, labels, transforms=augment)
    names = {key: category["name"] for key, category in coco.coco.cats.items()}
    indices = {key: index for index, key in enumerate(names)}  # COCO's ids may have gaps

    def collate(samples: list[tuple]) -> tuple:
        """Images keep their own sizes: the model resizes them."""
        for _, target in samples:
            target.setdefault("boxes", torch.zeros(0, 4))  # torchvision leaves it out for an empty image
            target["labels"] = torch.tensor([indices[int(key)] for key in target.get("labels", [])])
        return tuple(zip(*samples, strict=True))

    dataset = wrap_dataset_for_transforms_v2(coco, target_keys=["boxes", "labels", "iscrowd"])
    loader = DataLoader(dataset, batch_size=4, shuffle=True, collate_fn=collate)
    model = vision.create_model(config, list(names.values()))
    trainer = lightning.Trainer(max_epochs=epochs, gradient_clip_val=1.0)
    trainer.fit(Detection(model), loader)
    if trainer.is_global_zero:
        model.save(out)


if __name__ == "__main__":
    typer.run(main)
