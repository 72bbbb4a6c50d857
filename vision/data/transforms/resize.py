"""The one resize, shared by training, evaluation and prediction."""

import numpy as np
import torch
import torch.nn.functional as F


def resize(pixels: np.ndarray, width: int, height: int, antialias: bool = True) -> np.ndarray:
    """[H, W, C] -> [height, width, C], bilinear. With `antialias`, it is Pillow's result to within a grey level."""
    if pixels.shape[:2] == (height, width):
        return pixels.copy()
    image = torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous(memory_format=torch.channels_last)
    return F.interpolate(image, (height, width), mode="bilinear", antialias=antialias)[0].permute(1, 2, 0).numpy()
