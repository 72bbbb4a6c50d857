"""Output folders that never overwrite earlier work."""

from itertools import count
from pathlib import Path

from vision.errors import UserError


def output_folder(out: str | Path | None, name: str, must_be_empty: bool = False) -> Path:
    """`out`, or else the first free one of runs/name, runs/name-2, ... It is checked, but not yet made."""
    if out is None:
        numbered = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
        out = next(path for path in numbered if not path.exists())
    folder = Path(out)
    if not next(path for path in (folder, *folder.absolute().parents) if path.exists()).is_dir():
        raise UserError(f"{folder} cannot be a folder: a file is in the way. Choose another --out.")
    if (folder / "best.safetensors").exists() or (must_be_empty and folder.exists() and any(folder.iterdir())):
        raise UserError(f"{folder} already holds files that could be overwritten. Choose another --out, or delete it.")
    return folder


def claim_run_folder(out: str | Path | None, name: str, config: str) -> Path:
    """Make an empty folder and write config.yaml, which fails for all but one of the runs that want it at once."""
    while True:
        folder = output_folder(out, name, must_be_empty=True)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with (folder / "config.yaml").open("x") as file:
                file.write(config)
        except FileExistsError:
            continue
        return folder
