"""One optimiser step, on one device or as one rank of many.

`gradients` and `update` are functions of fixed-shape tensors that never ask the device for a value. A CPU calls them,
and a GPU replays them as CUDA graphs. Between the two, the ranks add up their gradients.
"""

from collections import deque
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vision.checkpoint.state_dicts import StateDict, load_exactly, under
from vision.config import TrainConfig
from vision.data.loader import Batch
from vision.errors import UserError, listing
from vision.losses import DetectorWithLoss
from vision.runtime.device import Hardware
from vision.runtime.distributed import Distributed
from vision.runtime.graphs import Graphed
from vision.runtime.transfers import LateRead
from vision.structures import Targets, Totals
from vision.training.ema import MovingAverage
from vision.training.flat import flat_zeros
from vision.training.loss_scale import LossScale
from vision.training.optimisers import Optimisers
from vision.utils.console import say

Losses = dict[str, float]  # empty for a step that was skipped

_MOST_SKIPS_IN_A_ROW = 20  # fp16 may skip this many while its loss scale settles
_STEPS_AHEAD = 2  # of a GPU, that the host may run


class _Pending(NamedTuple):
    step: int
    images: list[str]
    outcome: LateRead  # whether it was skipped, and its losses


class TrainStep:
    """Holds all that a step changes: the weights, their average, the optimisers and the loss scale."""

    def __init__(
        self,
        network: DetectorWithLoss,
        config: TrainConfig,
        hardware: Hardware,
        world: Distributed | None = None,
        seed: int = 0,
        compiled: bool = False,
    ) -> None:
        self.network, self.config, self.hardware = network.to(hardware.device).train(), config, hardware
        self.world, self.seed, self.step = world or Distributed(), seed, 0
        self.average = MovingAverage(network.detector, config.ema)
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.flat_gradient, self._gradients = flat_zeros(self.parameters)
        for parameter, gradient in zip(self.parameters, self._gradients, strict=True):
            parameter.grad = gradient
        self.optimisers = Optimisers(network, config, hardware.precision)
        self.loss_scale = LossScale(hardware.device, enabled=hardware.precision == "fp16")

        self._forward = network
        if compiled:
            # Or checkpointed layers would draw from generators of their own, which no seed reaches.
            import_module("torch._functorch.config").graphsafe_rng_functionalization = False  # type: ignore[attr-defined]
            self._forward = DetectorWithLoss(torch.compile(network.detector, dynamic=False), network.criterion)  # type: ignore[arg-type]
        device, enabled = hardware.device, config.graphs
        self.run_gradients = Graphed(self.gradients, "backward pass", device, self._gradient_state, enabled)
        self.run_update = Graphed(self.update, "optimiser", device, self._update_state, enabled)
        self._terms: list[str] = []
        self._pending: deque[_Pending] = deque()
        self._skips, self._size = 0, torch.Size()

    def __call__(self, parts: list[Batch], rate: float = 1.0) -> list[Losses]:
        """Take a step, at this factor on every learning rate. Returns the losses of the steps that have since ended."""
        self.step += 1
        if (size := parts[0].images.shape[2:]) != self._size:  # the images have grown
            self._size = size
            self.run_gradients.clear()
        losses = self.accumulate_gradients(parts)
        if self.average.statistics is not None:
            self.world.broadcast(self.average.statistics)
        (skipped,) = self.run_update(self._numbers(rate, self.average.weight(self.step)))
        images = [name for part in parts if not part.filler for name in part.names]
        self._pending.append(_Pending(self.step, images, LateRead([skipped, losses])))
        return self._read_losses(_STEPS_AHEAD if self.hardware.device.type == "cuda" else 0)

    def finish(self) -> list[Losses]:
        """Wait for the steps that are under way, and return their losses. Call it before the weights are used."""
        self.average.copy_other_buffers()
        return self._read_losses(0)

    def accumulate_gradients(self, parts: list[Batch]) -> Tensor:
        """Leaves the gradients of the whole batch, over all parts and ranks, and returns its losses."""
        real = [part.targets.valid for part in parts if not part.filler]  # still on the host
        own = sum(len(valid) for valid in real), sum(int(valid.sum()) for valid in real)
        images, objects = self.world.all_gather_numbers(*own).sum(0).tolist()
        losses = []
        for part in parts:
            # Dropout and denoising follow from the position, so a resumed run has no random state to restore.
            self.hardware.seed(hash((self.seed, part.position)))
            numbers = self._numbers(images, objects, not part.filler)
            losses += self._with_compile_fallback(part is parts[0], numbers, part.images, *vars(part.targets).values())
        total = torch.stack(losses).sum(0)
        self.world.all_reduce(self.flat_gradient)
        self.world.all_reduce(total)
        return total

    def gradients(self, is_first: bool, numbers: Tensor, images: Tensor, *targets: Any) -> list[Tensor]:
        """Forward, matching, loss and backward for one part of the batch. Returns its losses [terms]."""
        total_images, total_objects, weight = numbers
        with self.hardware.autocast():
            named = self._forward(images, Targets(*targets), Totals(total_images, total_objects))
        self._terms = list(named)
        losses = torch.stack(list(named.values())) * weight
        found = torch.autograd.grad(losses.sum() * self.loss_scale.scale, self.parameters, materialize_grads=True)
        found = tuple(map(Tensor.contiguous, found))  # one of another layout would slow the copy of all
        (torch._foreach_copy_ if is_first else torch._foreach_add_)(self._gradients, found)
        return [losses.detach()]

    @torch.no_grad()
    def update(self, numbers: Tensor) -> list[Tensor]:
        """Clip, step and average, unless the gradients are not finite. Returns 1 if the step was skipped, else 0."""
        rate, average_weight = numbers
        scale = self.loss_scale.scale
        norm = torch.stack(torch._foreach_norm(self._gradients)).norm() / scale
        skipped = (~norm.isfinite()).float()
        excess = (norm.nan_to_num(0, 0) / (self.config.clip or torch.inf)).clamp(min=1)
        self.optimisers.step(rate, divisor=scale * excess, skipped=skipped)
        self.average.update(average_weight * (1 - skipped))
        self.loss_scale.update(skipped)
        return [skipped]

    def state(self) -> tuple[dict[str, Any], StateDict]:
        """All but the averaged weights, as plain data and tensors. It does not depend on the number of ranks."""
        numbers = {"step": self.step, "skips": self._skips, "scaler": self.loss_scale.state_dict()}
        return numbers, self.network.state_dict(prefix="weights/") | self.optimisers.tensors()

    def restore(self, numbers: dict[str, Any], tensors: StateDict) -> None:
        self.step, self._skips = numbers["step"], numbers["skips"]
        self.loss_scale.load_state_dict(numbers["scaler"])
        load_exactly(self.network, under("weights/", tensors), "the resume state")
        for key, slot in self.optimisers.tensors().items():
            if key in tensors:  # version 1 has none before its first update
                slot.copy_(tensors[key])

    def _gradient_state(self) -> list[Tensor]:
        return [self.flat_gradient, *self.network.buffers()]

    def _update_state(self) -> list[Tensor]:
        weights = [*self.average.live, *self.average.averaged, *self.network.criterion.parameters()]
        return [self.flat_gradient, *weights, *self.optimisers.tensors().values(), *self.loss_scale.tensors()]

    def _numbers(self, *values: float) -> Tensor:
        """What changes from step to step enters as a tensor. A graph would keep a Python number as it was."""
        return torch.tensor(values, dtype=torch.float32, pin_memory=self.hardware.device.type == "cuda")

    def _with_compile_fallback(self, *inputs: Any) -> list[Tensor]:
        if self._forward is not self.network:
            try:
                return self.run_gradients(*inputs)
            except torch._dynamo.exc.TorchDynamoException as error:
                say(f"torch.compile failed, so the model runs uncompiled ({str(error).strip().splitlines()[0]}).")
                self._forward = self.network
        return self.run_gradients(*inputs)

    def _read_losses(self, leave: int) -> list[Losses]:
        ended: list[Losses] = []
        while len(self._pending) > leave:
            step, images, outcome = self._pending.popleft()
            skipped, losses = outcome.arrays()
            self._skips = self._skips + 1 if skipped else 0
            if self._skips >= _MOST_SKIPS_IN_A_ROW:
                names = [name for own in self.world.all_gather(images) for name in own]
                raise UserError(
                    f"The gradients were not finite for {self._skips} steps in a row, up to step {step} on "
                    f"{listing(names)}. Add --resume train.precision=fp32, or start a new run with a lower train.lr."
                )
            ended.append({} if skipped else dict(zip(self._terms, losses.tolist(), strict=True)))
        return ended
