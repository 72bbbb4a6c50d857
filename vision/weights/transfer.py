"""Start a run from a checkpoint whose classes and queries may differ from the run's."""

import re
from collections.abc import Sequence

import torch

from vision.config import Config, validated
from vision.config.files import flattened
from vision.detr.detector import Detector
from vision.errors import UserError, listing
from vision.structures import Category
from vision.weights.checkpoint import Checkpoint

# These say how the checkpoint was trained, not what it is, so a new run does not take them over.
_OF_THE_RUN = {f"model.backbone.{key}" for key in ("pretrained", "freeze", "drop_path", "checkpointing")}
_MAY_CHANGE = _OF_THE_RUN | {f"model.head.{key}" for key in ("queries", "groups", "denoising", "dropout")}
_FUSION = {"model.fusion.name", "model.fusion.shared"}
_MAY_CHANGE |= _FUSION | {"model.cameras", "model.frame"}
_BODY = re.compile(r"^backbone\.(?!align\.|fuse\.)(colour\.|thermal\.)?")
_CLASS_ROWS = re.compile(r"head\.(.*\.)?classify\.|head\.denoiser\.labels\.")


def inherit_settings(config: Config, checkpoint: Checkpoint) -> Config:
    """Fill the model settings and input size that `config` leaves open from the checkpoint. The rest must agree."""
    given = flattened(config.model_dump(exclude_unset=True))
    stored = flattened({"model": checkpoint.config.model_dump()})
    conflicts = [
        f"\n  {key} is {value}, but {stored.get(key)} in the checkpoint"
        for key, value in given.items()
        if key.startswith("model.") and key not in _MAY_CHANGE and value != stored.get(key)
    ]
    if conflicts:
        raise UserError(
            f"The config describes another network than {config.init}:{''.join(conflicts)}\n"
            "Remove these settings, or use the config `finetune`, which takes the network from the checkpoint."
        )
    if not config.model.backbone.pretrained:
        raise UserError(f"model.backbone.pretrained is false, but {config.init} brings weights. Remove one of the two.")
    checkpoint.detector(config.init)  # proves that the file is whole, so that any later gap is one the config asked for
    if "data.size" not in given:
        stored |= {f"data.{key}": getattr(checkpoint.sizing, key) for key in ("size", "max_size")}
    stored |= {"data.antialias": checkpoint.sizing.antialias, "data.levels": checkpoint.cameras.levels}
    left_out = _OF_THE_RUN if given.get("model.cameras", "both") == "both" else _OF_THE_RUN | _FUSION
    return validated({key: value for key, value in stored.items() if key not in left_out} | given, config.init)


def transfer(checkpoint: Checkpoint, detector: Detector, config: Config, categories: Sequence[Category]) -> list[str]:
    """Copy into `detector` every weight of the checkpoint that it can use. Returns an account of what those were."""
    old_row = {category.name.casefold(): row for row, category in enumerate(checkpoint.categories)}
    rows = {row: old_row[c.name.casefold()] for row, c in enumerate(categories) if c.name.casefold() in old_row}
    no_object = {-1: -1} if config.model.head.name == "classic" else {}
    groups = getattr(checkpoint.config.head, "groups", 1)

    for key, tensor in detector.state_dict().items():
        # Extra query groups start as copies of the trained ones.
        source = re.sub(r"(?<=proposers\.)\d+", lambda group: str(int(group[0]) % groups), key)
        # Each camera's backbone starts from its own, or else from the only one.
        sources = source, _BODY.sub("backbone.colour.", source), _BODY.sub("backbone.", source)
        if (old := next((checkpoint.tensors[one] for one in sources if one in checkpoint.tensors), None)) is None:
            continue
        if _CLASS_ROWS.match(key):
            for row, previous in (rows | no_object).items():
                tensor[row] = old[previous]
        elif key.startswith("head.query_"):  # [groups, queries, width] or [queries, width]
            old = old[torch.arange(len(tensor)) % len(old)] if old.ndim == 3 else old
            tensor[..., : old.shape[-2], :] = old[..., : tensor.shape[-2], :]
        else:
            tensor.copy_(old)
    return _account(checkpoint, config, [c.name for c in categories], set(rows))


def _account(checkpoint: Checkpoint, config: Config, names: list[str], kept: set[int]) -> list[str]:
    lines = [f"Loaded the backbone, neck and {config.model.head.name} head of {config.init}."]
    aligns = [model.cameras == "both" and model.fusion.name != "add" for model in (checkpoint.config, config.model)]
    if aligns[0] != aligns[1]:
        lines.append(f"Alignment and fusion {'start fresh' if aligns[1] else 'are left out'}.")
    for keeps, words in ((True, "keep their trained rows"), (False, "start fresh")):
        if chosen := [name for row, name in enumerate(names) if (row in kept) == keeps]:
            lines.append(f"Classes that {words}: {listing(chosen, 20)}.")
    for key, more in (
        ("queries", "start fresh"),
        ("groups", "are copies"),
        ("denoising", "share its label embeddings, if any"),
    ):
        before, now = (getattr(head, key, None) for head in (checkpoint.config.head, config.model.head))
        if before is not None and now is not None and before != now:
            fate = f"the new ones {more}" if now > before else "the rest are left out"
            lines.append(f"model.head.{key} goes from {before} to {now}: {fate}.")
    return lines
