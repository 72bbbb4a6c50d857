# Colour + thermal pairs through one Swin-T: aligned first, then fused. See docs/rgbt.md.

base: detr_swin.yaml

model:
  cameras: both  # or visible or thermal, as baselines
  frame: thermal  # the camera whose image the boxes are drawn on
  fusion:
    name: deformable  # or add, as a baseline
