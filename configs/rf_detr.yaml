# Fine-tune RF-DETR from its COCO weights. --init Roboflow/rf-detr-small, -medium, -base or -large picks another size.

base: finetune.yaml
init: Roboflow/rf-detr-nano

model:
  head:
    groups: 1  # on a GPU, use all 13
    dropout: 0.0

train:
  backbone_lr: 1.0e-4
  layer_decay: 0.8
