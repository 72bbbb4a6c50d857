model:
  backbone:
    name: swin_tiny
