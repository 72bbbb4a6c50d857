# For --init. The network, and the input size unless data.size is set, come from the checkpoint.

model:
  backbone:
    freeze: 0

augment:
  start_size: 1.0  # trained weights expect their own size

train:
  epochs: 30
  lr: 1.0e-4
  muon_lr: null
  backbone_lr: 2.0e-5
