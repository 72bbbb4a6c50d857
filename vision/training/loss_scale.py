"""Dynamic loss scaling for fp16, with GradScaler's rules. GradScaler itself reads values, which a graph cannot."""

from typing import Any

import torch
from torch import Tensor

_FIRST_SCALE, _STEPS_TO_GROW = 2.0**16, 2000


class LossScale:
    """It halves after a step that overflows, and doubles after many that do not. Unless `enabled`, it stays 1."""

    def __init__(self, device: torch.device, enabled: bool) -> None:
        self.enabled = enabled
        self.scale = torch.full((), _FIRST_SCALE if enabled else 1.0, device=device)
        self.good_steps = torch.zeros((), device=device)

    def update(self, skipped: Tensor) -> None:
        if self.enabled:
            good_steps = (self.good_steps + 1) * (1 - skipped)
            grows = good_steps >= _STEPS_TO_GROW
            self.scale *= 1 + grows - skipped / 2
            self.good_steps.copy_(good_steps.masked_fill(grows, 0))

    def tensors(self) -> list[Tensor]:
        return [self.scale, self.good_steps]

    def state_dict(self) -> dict[str, Any]:
        return {"scale": self.scale.item(), "_growth_tracker": int(self.good_steps)} if self.enabled else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.enabled and state:
            self.scale.fill_(state["scale"])
            self.good_steps.fill_(state["_growth_tracker"])
