# DINOv2-S under the deformable head.

base: detr_swin.yaml

model:
  backbone:
    name: vit_small

train:
  backbone_lr: 5.0e-5  # DINOv2's features are good already, and easily spoiled
