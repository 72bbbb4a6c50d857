"""One optimiser step, on one device or as one rank of many."""

import warnings
from collections import defaultdict
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from vision.checkpoint.state_dicts import StateDict, under
from vision.config import TrainConfig
from vision.data.loader import Batch
from vision.errors import UserError, listing
from vision.losses import DetectorWithLoss
from vision.runtime.device import Hardware
from vision.runtime.distributed import Distributed
from vision.structures import Totals
from vision.training.ema import MovingAverage
from vision.training.optimisers import build_optimisers, scale_rates

_MOST_SKIPS_IN_A_ROW = 20  # fp16 may skip this many while its loss scale settles


class TrainStep:
    def __init__(
        self,
        network: DetectorWithLoss,
        config: TrainConfig,
        hardware: Hardware,
        world: Distributed | None = None,
        seed: int = 0,
    ) -> None:
        self.network, self.config, self.hardware = network.to(hardware.device).train(), config, hardware
        self.world, self.seed, self.step, self._skips = world or Distributed(), seed, 0, 0
        self.average = MovingAverage(network.detector, config.ema)
        self.optimisers = build_optimisers(network, config, hardware.precision)
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        self._trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._network: Any = network
        if self.world.is_initialized:
            # It is about strides of length-1 axes in 1x1 convolutions, which cost nothing.
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
            group = dist.new_group(backend="nccl") if hardware.device.type == "cuda" else None
            self._network = DistributedDataParallel(network, process_group=group, gradient_as_bucket_view=True)
        if config.compile:
            network.detector.compile(dynamic=False)

    def __call__(self, parts: list[Batch], rate: float = 1.0) -> dict[str, float]:
        """Returns the losses, or none if the gradients were not finite and the step was skipped."""
        self.step += 1
        losses = self.accumulate_gradients(parts)
        for optimiser in self.optimisers:
            self.scaler.unscale_(optimiser)
        norm = torch.nn.utils.clip_grad_norm_(self._trained, self.config.clip or torch.inf, foreach=True)
        norm, *terms = self.world.all_gather_numbers(*torch.stack([norm, *losses.values()]).tolist()).sum(0)
        self._skips = 0 if norm.isfinite() else self._skips + 1
        if not self._skips:
            for optimiser in self.optimisers:
                scale_rates(optimiser, rate)
                optimiser.step()
            self.average.update(self.step)
        elif self._skips >= _MOST_SKIPS_IN_A_ROW:
            names = self.world.all_gather([name for part in parts if not part.filler for name in part.names])
            raise UserError(
                f"The gradients were not finite for {self._skips} steps in a row, up to step {self.step} on "
                f"{listing(name for own in names for name in own)}. "
                "Add --resume train.precision=fp32, or start a new run with a lower train.lr."
            )
        self.scaler.update()
        for optimiser in self.optimisers:
            optimiser.zero_grad()
        return {} if self._skips else dict(zip(losses, map(float, terms), strict=True))

    def accumulate_gradients(self, parts: list[Batch]) -> dict[str, Tensor]:
        """Leaves the gradients of the whole batch, over all parts and ranks. Returns this rank's losses."""
        counts = [count for part in parts if not part.filler for count in part.targets.counts]
        whole = Totals(*self._to_device(self.world.all_gather_numbers(len(counts), sum(counts)).sum(0).float()))
        totals: dict[str, Any] = defaultdict(float)
        for part in parts:
            # Dropout and denoising follow from the position, so a resumed run has no random state to restore.
            self.hardware.seed(hash((self.seed, part.position)))
            pixels, targets = self._to_device(part.images), part.targets.map(self._to_device)
            with self._network.no_sync() if self.world.is_initialized and part is not parts[-1] else nullcontext():
                with self.hardware.autocast():
                    losses = self._network(pixels, targets, whole)
                terms = torch.stack(list(losses.values())) * (not part.filler)
                self.scaler.scale(terms.sum() * self.world.size).backward()  # DDP averages over the ranks
            for name, term in zip(losses, terms.detach(), strict=True):
                totals[name] += term
        return totals

    def state(self) -> tuple[dict[str, Any], StateDict]:
        """All but the averaged weights, as plain data and tensors. It does not depend on the number of ranks."""
        tensors = self.network.state_dict(prefix="weights/")
        for name, parameter in self.network.named_parameters():
            for optimiser in self.optimisers:
                tensors |= {f"{slot}/{name}": one for slot, one in optimiser.state.get(parameter, {}).items()}
        return {"step": self.step, "skips": self._skips, "scaler": self.scaler.state_dict()}, tensors

    def restore(self, numbers: dict[str, Any], tensors: StateDict) -> None:
        self.step, self._skips = numbers["step"], numbers["skips"]
        if numbers["scaler"]:
            self.scaler.load_state_dict(numbers["scaler"])
        self.network.load_state_dict(under("weights/", tensors))
        names = {parameter: name for name, parameter in self.network.named_parameters()}
        slots: dict[str, StateDict] = defaultdict(dict)
        for key, tensor in tensors.items():
            slot, name = key.split("/")
            if slot != "weights":
                slots[name][slot] = tensor.clone()
        for optimiser in self.optimisers:
            own = [names[parameter] for group in optimiser.param_groups for parameter in group["params"]]
            state = {index: slots[name] for index, name in enumerate(own) if name in slots}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})

    def _to_device(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.hardware.device, non_blocking=self.hardware.device.type == "cuda")
