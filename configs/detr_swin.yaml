# Swin-T under the deformable head. docs/configuration.md lists every setting.

model:
  backbone:
    name: swin_tiny

# The input size, crops, queries, frozen stages and length follow from the data and the machine, unless they are set:
# data:
#   size: 640
# train:
#   minutes: 30
