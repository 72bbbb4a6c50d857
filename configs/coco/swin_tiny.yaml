# COCO on 8 GPUs in 12 epochs, in the shape of DINO. It has not been run to its end: see docs/scale.md.
#   viper-detr train coco/swin_tiny --data path/to/coco --devices 8

model:
  backbone:
    name: swin_tiny
    freeze: 0
    drop_path: 0.2
  neck:
    encoder_layers: 6
  head:
    width: 256
    heads: 8
    hidden: 2048
    layers: 6
    queries: 900
    denoising: 200

data:
  size: 896
  aspect: 1
  tile: null

augment:
  crop_size: 8192  # no crops, whatever the size
  balance: false
  scale: [0.5, 1.6]
  colour: 0.2
  mosaic: 0.5
  start_size: 1.0  # each new size would be compiled again

train:
  epochs: 12
  batch_size: 32
  lr: 4.0e-4
  muon_lr: 6.0e-4
  backbone_lr: 1.0e-4
  validate_every: 1
  compile: true
