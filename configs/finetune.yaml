train:
  lr: 2.0e-4
