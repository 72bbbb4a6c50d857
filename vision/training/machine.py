"""The settings that follow from the machine and the size of the dataset. docs/scale.md states the rules."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from vision.checkpoint.checkpoint import Checkpoint
from vision.config import Config, changed
from vision.data.cache import usable_memory
from vision.runtime.device import Hardware
from vision.runtime.distributed import Distributed
from vision.training.schedule import growing_sizes
from vision.utils.console import say
from vision.utils.threads import usable_cores

_SMALL_BATCH, _FULL_BATCH = 2, 16  # on one device: the rates were tuned for the first, and the second fills a GPU
_LEAST_STEPS = 1000
_MOST_RATE_FACTOR = 2.0
_COPIES_OF_WEIGHTS = 16  # with gradients, moments, the average, and the copies with which a graph is checked
_COPIES_OF_ACTIVATIONS = 3  # in the graphs' pool, in the plain step that checks them, and the backward pass's own
_MOST_GPU_WORKERS = 12
_CACHE_SHARE = 0.25  # of the memory
_MINUTES_PER_MEGAPIXEL = 1.2e-4  # of detr_swin on an H100; larger models and other cards take longer
# The time of a training pixel under detr_swin, in the work of a large matrix product. A GPU is further from its peak.
_CPU_FLOP_PER_PIXEL, _GPU_FLOP_PER_PIXEL = 0.9e6, 5e6
_MINUTES_TO_REPAY_COMPILING = 30  # for each input size


def pixels_per_second(config: Config, hardware: Hardware, ranks: int) -> float:
    """A rough guess at the pace of training, for a run with `train.minutes`. Others get the same plan anywhere."""
    if not config.train.minutes:
        return math.inf
    rate = 2 ** round(math.log2(hardware.flops()))  # rounded, so that noise seldom changes a plan
    return ranks * rate / (_CPU_FLOP_PER_PIXEL if hardware.device.type == "cpu" else _GPU_FLOP_PER_PIXEL)


def with_batch_size(config: Config, start: Checkpoint, images: int, hardware: Hardware, ranks: int) -> Config:
    """`config` with a number for `train.batch_size`, and the rates that it leaves open scaled to that."""
    train = config.train
    if train.batch_size != "auto":
        return config
    own, reason = _SMALL_BATCH, "a small batch learns fastest on this device"
    if hardware.device.type == "cuda":
        fitting = _images_that_fit(config, start.detector("the first weights"), hardware)
        for_enough_steps = images * train.most_epochs() / _LEAST_STEPS / ranks
        limits = {
            "a larger batch would hardly be faster": _FULL_BATCH,
            f"the run should take {_LEAST_STEPS:,} steps": max(for_enough_steps, _SMALL_BATCH),
            "no more fit the GPU's memory": max(fitting, 1) * train.accumulate,
        }
        reason = min(limits, key=limits.__getitem__)
        own = 2 ** int(math.log2(limits[reason]))
    batch_size = ranks * max(own, train.accumulate)

    factor = min(max(math.sqrt(batch_size / _SMALL_BATCH), 1), _MOST_RATE_FACTOR)
    open_rates = [key for key in ("lr", "muon_lr", "backbone_lr") if key not in train.model_fields_set]
    settings: dict[str, Any] = {f"train.{key}": float(f"{factor * getattr(train, key):.3g}") for key in open_rates}
    if batch_size != _SMALL_BATCH or hardware.device.type == "cuda":
        rates = "".join(f", {key}={value:g}" for key, value in settings.items())
        say(f"Chosen for this machine: train.batch_size={batch_size} ({reason}){rates}.")
    return changed(config, settings | {"train.batch_size": batch_size})


def should_compile(config: Config, images: int, hardware: Hardware, ranks: int) -> bool:
    """`auto` compiles on a GPU, if the run is long enough to repay some minutes for each input size."""
    train = config.train
    if train.compile != "auto":
        return train.compile
    megapixels = images * train.most_epochs() * config.crop_size() ** 2 / 1e6
    minutes = min(megapixels * _MINUTES_PER_MEGAPIXEL / ranks, train.minutes or math.inf)
    sizes = len({min(size, config.crop_size()) for size in growing_sizes(config)})
    return hardware.device.type == "cuda" and minutes >= sizes * _MINUTES_TO_REPAY_COMPILING


def workers(config: Config, hardware: Hardware, world: Distributed) -> int:
    if config.data.workers is not None:
        return config.data.workers
    if hardware.device.type == "cpu":  # workers would only take cores from the model
        return 0
    return max(1, min(_MOST_GPU_WORKERS, usable_cores() // world.local_size - 1))


def cache_bytes(config: Config, world: Distributed) -> float:
    """For this rank's decoded images."""
    given = config.data.cache_gb
    return (_CACHE_SHARE * usable_memory() if given is None else given * 1e9) / world.local_size


def _images_that_fit(config: Config, detector: nn.Module, hardware: Hardware) -> float:
    weights = sum(parameter.nbytes for parameter in detector.parameters())
    room = hardware.free_memory() - _COPIES_OF_WEIGHTS * weights
    try:
        one, two = (_saved_bytes(detector, images, config.crop_size(), hardware.precision) for images in (1, 2))
    except Exception:  # a user's part may need real values
        return _SMALL_BATCH
    return room / (_COPIES_OF_ACTIVATIONS * max(two - one, 1))


def _saved_bytes(detector: Any, images: int, side: int, precision: str) -> int:
    """What a forward pass keeps for the backward pass. Fake tensors give that with no memory and no arithmetic."""
    from torch._subclasses import FakeTensorMode

    saved: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> Tensor:
        return saved.setdefault(tensor.untyped_storage()._cdata, tensor)

    autocast = torch.autocast("cpu", torch.bfloat16, enabled=precision != "fp32")
    with FakeTensorMode(allow_non_fake_inputs=True), torch.autograd.graph.saved_tensors_hooks(keep, keep), autocast:
        detector.train()(torch.zeros(images, len(detector.mean), side, side))
    return sum(tensor.untyped_storage().nbytes() for tensor in saved.values())
