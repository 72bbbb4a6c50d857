"""Pictures of where a model looks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image, ImageDraw
from torch import Tensor, nn

from vision.backbones import ViT
from vision.data.frames import Frame
from vision.errors import UserError
from vision.layers.deformable import DeformableAttention
from vision.ops.boxes import to_corners
from vision.structures import Detections
from vision.visualization.drawing import draw

if TYPE_CHECKING:
    from vision.inference.model import Model


@torch.no_grad()
def query_attention(model: "Model", frame: Frame, found: Detections) -> Image.Image:
    """For the one detection in `found`: the last decoder layer's sampling points, or its attention map."""
    head: Any = model.network.head
    layer = (head.blocks if hasattr(head, "blocks") else head.decoder)[-1].cross_attention
    with _inputs_of(head) as head_calls, _inputs_of(layer) as calls:
        output = model.run([model.resized(frame)])
    boxes = to_corners(output.boxes[0]).clamp(0, 1).cpu().numpy() * np.tile(frame.size, 2)
    query = int(abs(boxes - found.boxes[0]).sum(1).argmin())
    canvas = _canvas(model, frame)
    with model.hardware.autocast():
        if isinstance(layer, DeformableAttention):
            locations, weights = layer.samples(*calls[0][:2])
            _plot_points(canvas, locations[0, query], weights[0, query])
        else:
            shapes = head_calls[0][0].shapes
            levels = layer.probs(*calls[0][:2])[0, :, query].mean(0).split([rows * columns for rows, columns in shapes])
            canvas = _with_heatmap(canvas, [level.view(shape) for level, shape in zip(levels, shapes, strict=True)])
    return draw(np.asarray(canvas), found)


@torch.no_grad()
def cls_attention(model: "Model", frame: Frame) -> Image.Image:
    """How the CLS token attends to the patches in the last block, averaged over the heads."""
    if not (vit := find_vit(model)):
        raise UserError("Only our ViT has a CLS token, and this model has another backbone.")
    attention: Any = vit.blocks[-1].attention
    with _inputs_of(vit.embedding) as images, _inputs_of(attention) as calls:
        model.run([model.resized(frame)])
    tokens, n = calls[0][0], vit.windows
    rows, columns = (side // vit.embedding.patch for side in images[0][0].shape[2:])
    window = -(-rows // n), -(-columns // n)
    length = len(vit.embedding.prefix) + window[0] * window[1]
    with model.hardware.autocast():  # one CLS token for each window, which may see all windows or only its own
        probs = attention.probs(tokens[:, ::length], tokens).mean((1, 2))
    patches = probs.view(-1, n, n, length)[0, ..., len(vit.embedding.prefix) :].unflatten(-1, window)
    heat = patches.transpose(1, 2).flatten(2).flatten(0, 1)  # the windows side by side again
    return _with_heatmap(_canvas(model, frame, "visible"), [heat[:rows, :columns]])


def find_vit(model: "Model") -> ViT | None:
    return next((module for module in model.network.modules() if isinstance(module, ViT)), None)


@contextmanager
def _inputs_of(module: nn.Module) -> Iterator[list[tuple[Any, ...]]]:
    calls: list[tuple[Any, ...]] = []
    with module.register_forward_pre_hook(lambda _, inputs: calls.append(inputs)):
        yield calls


def _canvas(model: "Model", frame: Frame, camera: str | None = None) -> Image.Image:
    thermal = model.cameras.use == "both" and (camera or model.cameras.frame) == "thermal"
    return Image.fromarray(frame.pixels[..., 3] if thermal else frame.pixels[..., :3]).convert("RGB").resize(frame.size)


def _plot_points(canvas: Image.Image, locations: Tensor, weights: Tensor) -> None:
    """A dot's area is its weight, and its colour its level, from yellow for the finest."""
    pen, largest = ImageDraw.Draw(canvas), max(canvas.size) / 120
    for level in range(weights.shape[1]):
        colour = colormaps["spring_r"](level / max(1, weights.shape[1] - 1), bytes=True)[:3]
        points = locations[:, level].flatten(0, 1).cpu() * torch.tensor(canvas.size)
        for point, weight in zip(points.tolist(), (weights[:, level] / weights.max()).flatten().tolist(), strict=True):
            pen.circle(point, max(1, largest * weight**0.5), tuple(map(int, colour)), "black")


def _with_heatmap(canvas: Image.Image, maps: list[Tensor]) -> Image.Image:
    resized = (
        Image.fromarray((one.float() * one.numel()).cpu().numpy()).resize(canvas.size, Image.Resampling.BILINEAR)
        for one in maps
    )
    heat = np.sum([np.asarray(one) for one in resized], 0)
    colours = colormaps["inferno"](np.sqrt(heat / heat.max()), bytes=True)[..., :3]
    return Image.blend(canvas, Image.fromarray(colours), 0.6)
