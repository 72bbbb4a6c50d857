"""The `viper-detr` command. Each command imports its work only when it runs, so that `--help` is instant."""

import logging
import sys
from collections.abc import Callable

import typer

from vision.cli.check_data import check_data
from vision.cli.evaluate import evaluate
from vision.cli.export import export
from vision.cli.predict import predict
from vision.cli.train import train
from vision.errors import UserError

_COMMANDS: dict[str, Callable[..., None]] = {
    one.__name__: one for one in (train, evaluate, predict, check_data, export)
}


def main(command: str | None = None) -> None:
    """Run `command` on the process's arguments, or let the first of them choose one."""
    app = typer.Typer(
        help=None if command else "Train, evaluate and ship transformer detectors.",
        add_completion=False,
        no_args_is_help=command is None,
        pretty_exceptions_enable=False,
    )
    for name in [command] if command else _COMMANDS:
        app.command(name)(_COMMANDS[name])
    logging.getLogger("vision").addHandler(logging.StreamHandler(sys.stdout))
    logging.getLogger("vision").setLevel(logging.INFO)
    try:
        app()
    except (UserError, OSError) as error:  # a full disk or a missing permission is the user's to fix too
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
