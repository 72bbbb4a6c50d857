# Swin-T under the deformable head. docs/configuration.md lists every setting.

model:
  backbone:
    name: swin_tiny
    freeze: 2  # the first two stages hold few weights, but their large maps are slow to train

# The input size, queries, epochs and batch size follow from the data and the machine, unless they are set:
# data:
#   size: 640
# train:
#   minutes: 30
