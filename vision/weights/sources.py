"""Open any supported detector: our own file, or DETR or RF-DETR in transformers' format."""

from pathlib import Path

from vision.errors import UserError
from vision.hub import Published
from vision.model_format import model_file
from vision.weights.checkpoint import Checkpoint
from vision.weights.detr import read_detr
from vision.weights.rf_detr import read_rf_detr

_READERS = {"detr": read_detr, "rf_detr": read_rf_detr}


def open_checkpoint(source: str | Path) -> Checkpoint:
    if path := model_file(source):
        return Checkpoint.read(path)
    published = Published(str(source))
    config = published.settings()
    kind = config.get("model_type") or config.get("architecture")
    if kind not in _READERS:
        raise UserError(
            f"{source} has model_type '{kind}', which is not a supported detector. Give a DETR, an RF-DETR or one of "
            "our model files. Weights of a backbone alone go in model.backbone.name."
        )
    try:
        return _READERS[kind](published, config)
    except KeyError as error:
        raise UserError(f"{source} lacks {error}, which a '{kind}' checkpoint has. Download it again.") from None
