# The original DETR on ResNet-50, for 8 GPUs. It needs hundreds of epochs, and has not been run to its end.

model:
  backbone:
    name: resnet50
    freeze: 1
  neck:
    name: linear
  head:
    name: classic
    width: 256
    heads: 8
    hidden: 2048
    encoder_layers: 6
    layers: 6
    queries: 100
    dropout: 0.1

data:
  size: 896
  aspect: 1
  tile: null

augment:
  crop_size: 8192  # no crops, whatever the size
  balance: false
  scale: [0.5, 1.6]
  colour: 0.2
  mosaic: 0.0
  start_size: 1.0  # each new size would be compiled again

train:
  epochs: 300
  batch_size: 32
  lr: 1.0e-4
  muon_lr: null
  backbone_lr: 1.0e-5
  layer_decay: 1.0
  weight_decay: 1.0e-4
  clip: 0.1
  warmup: 0.002
  compile: true
