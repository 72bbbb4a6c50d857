"""Open any supported detector: our own file, DETR or RF-DETR in transformers' format, or a file of `rfdetr`."""

from pathlib import Path

from vision.checkpoint.checkpoint import Checkpoint
from vision.checkpoint.converters.detr import read_detr
from vision.checkpoint.converters.rf_detr import read_rf_detr
from vision.checkpoint.converters.rf_detr_package import read_rf_detr_package
from vision.checkpoint.hub import Published
from vision.checkpoint.model_file import model_file
from vision.checkpoint.state_dicts import is_torch_file
from vision.errors import UserError

_READERS = {"detr": read_detr, "rf_detr": read_rf_detr}


def open_checkpoint(source: str | Path) -> Checkpoint:
    """`source` is one of our model files or run folders, a hub id, a folder of transformers' or a .pth of rfdetr's."""
    if path := model_file(source):
        return Checkpoint.read(path)
    try:
        return _read_published(str(source))
    except KeyError as error:
        raise UserError(
            f"{source} lacks {error}, so it is incomplete or a variant that is not supported. "
            "Give a DETR or an RF-DETR with its detection head, as transformers or rfdetr saves one."
        ) from None


def _read_published(source: str) -> Checkpoint:
    if is_torch_file(path := Path(source).expanduser()):
        return read_rf_detr_package(path)
    published = Published(source)
    config = published.settings()
    kind = config.get("model_type") or config.get("architecture")
    if kind not in _READERS:
        raise UserError(
            f"{source} has model_type '{kind}', which is not a supported detector. Give a DETR, an RF-DETR or one of "
            "our model files. Weights of a backbone alone go in model.backbone.name."
        )
    return _READERS[kind](published, config)
