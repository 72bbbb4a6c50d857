# The same on DINOv2-B, with windowed attention in two of every three blocks.

base: swin_tiny.yaml

model:
  backbone:
    name: vit_base
    windows: 4

train:
  layer_decay: 0.8
