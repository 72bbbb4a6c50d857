model:
  backbone:
    name: vit_small
