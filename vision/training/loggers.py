"""The callbacks that a config can choose, and the one that writes log.jsonl."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

from vision.config import Config
from vision.config.files import flattened
from vision.errors import UserError
from vision.training.callbacks import Callback, Record
from vision.utils.atomic import write_atomically


def check_installed(loggers: Iterable[str]) -> None:
    """Each logger has the name of its package."""
    for name in loggers:
        spec = find_spec(name)
        if spec is None or spec.origin is None:  # a folder of logs, such as wandb/, passes for a namespace package
            install = name if name == "tensorboard" else f'".[{name}]"'
            raise UserError(
                f"train.loggers has {name}, which is not installed. "
                f"In the project's folder, run `pip install {install}`."
            )


def json_lines(path: Path, earlier: list[Record]) -> Callback:
    """The file starts from the `earlier` records, so a resumed run loses the lines that came after its last save."""
    write_atomically(path, "".join(json.dumps(record) + "\n" for record in earlier).encode())

    def append(record: Record) -> None:
        with path.open("a") as file:
            file.write(json.dumps(record) + "\n")

    return append


@contextmanager
def tensorboard(folder: Path, config: Config) -> Iterator[Callback]:
    from tensorboard.summary import Writer

    def log(record: Record) -> None:
        for name, value in _scalars(record).items():
            writer.add_scalar(name, value, record["step"])

    with closing(Writer(str(folder / "tensorboard"))) as writer:
        yield log


@contextmanager
def mlflow(folder: Path, config: Config) -> Iterator[Callback]:
    """Logs to the caller's active run if there is one, and leaves that open."""
    check_installed(["mlflow"])  # a resumed run has the loggers that it began with
    import mlflow

    id_file = folder / "mlflow_run.txt"
    run_id = _read_id(id_file)
    with ExitStack() as stack:
        try:
            name = None if run_id or "MLFLOW_RUN_ID" in os.environ else folder.name
            run = mlflow.active_run() or stack.enter_context(mlflow.start_run(run_id, run_name=name))
        except mlflow.MlflowException as error:
            raise UserError(_cannot_start("MLflow", error, id_file)) from None
        write_atomically(id_file, run.info.run_id.encode())

        # A parameter cannot change, so a setting that does on resuming becomes a tag.
        logged = mlflow.get_run(run.info.run_id).data.params
        settings = {key: str(value) for key, value in flattened(config.model_dump(mode="json")).items()}
        mlflow.log_params({key: value for key, value in settings.items() if key not in logged})
        mlflow.set_tags({key: value for key, value in settings.items() if logged.get(key, value) != value})
        yield lambda record: mlflow.log_metrics(_scalars(record), record["step"], run_id=run.info.run_id)


@contextmanager
def wandb(folder: Path, config: Config) -> Iterator[Callback]:
    """Logs to the caller's active run if there is one, as in a sweep, and leaves that open."""
    check_installed(["wandb"])
    import wandb

    id_file = folder / "wandb_run.txt"
    run_id = _read_id(id_file)
    with ExitStack() as stack:
        if (run := wandb.run) is None:
            try:
                run = wandb.init(
                    project=os.environ.get("WANDB_PROJECT", "viper-detr"),
                    name=os.environ.get("WANDB_NAME", folder.name),
                    dir=os.environ.get("WANDB_DIR", folder),
                    id=run_id,
                    resume="allow" if run_id else None,
                )
            except wandb.Error as error:
                raise UserError(_cannot_start("W&B", error, id_file)) from None
            stack.enter_context(run)
        write_atomically(id_file, run.id.encode())

        run.config.update(config.model_dump(mode="json"), allow_val_change=True)
        # W&B drops a record whose own step goes back, as ours does after a crash, so ours is a value beside it.
        run.define_metric("train/*", step_metric="step")
        run.define_metric("val/*", step_metric="step")
        yield lambda record: run.log({"step": record["step"], **_scalars(record)})


LOGGERS = {"tensorboard": tensorboard, "mlflow": mlflow, "wandb": wandb}


def _read_id(file: Path) -> str | None:
    return file.read_text().strip() if file.exists() else None


def _cannot_start(service: str, error: Exception, id_file: Path) -> str:
    anew = f", or delete {id_file} to log to a new run" if id_file.exists() else ""
    return f"{service} cannot open its run: {error}\nCorrect its settings{anew}. Then go on with --resume."


def _scalars(record: Record) -> dict[str, float]:
    """By names such as train/loss and val/AP."""
    return {
        f"{record['kind']}/{name}": float(value)
        for name, value in record.items()
        if name not in ("kind", "step", "seconds") and value is not None
    }
