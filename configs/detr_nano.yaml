# MobileNetV3 under the deformable head, for CPUs and edge devices.

base: detr_swin.yaml

model:
  backbone:
    name: mobilenetv3_large_100
  head:
    layers: 2
