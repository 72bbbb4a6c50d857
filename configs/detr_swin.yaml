# Swin-T under the deformable head. docs/configuration.md lists every setting.

model:
  backbone:
    name: swin_tiny
    freeze: 2  # the first two stages hold few weights, but their large maps are slow to train

# data:
#   size: 640  # for small objects; unless set, it is 448, or with --init the checkpoint's

train:
  epochs: 50
  # batch_size: 16  # unless set, it follows the machine, and so do the learning rates
