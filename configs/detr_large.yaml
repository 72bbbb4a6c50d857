# DINOv2-B under a wider and deeper head, for a GPU.

base: detr_vit.yaml

model:
  backbone:
    name: vit_base
  head:
    width: 256
    heads: 8
    hidden: 1024
    layers: 4
    denoising: 100
