"""The training loop."""

from collections.abc import Callable, Iterator

from vision.console import progress, say
from vision.data.loader import Batch
from vision.errors import UserError
from vision.training.clock import Clock
from vision.training.keeper import Keeper, Validation
from vision.training.schedule import Schedule
from vision.training.step import Trainer


def fit(
    trainer: Trainer,
    batches: Iterator[list[Batch]],
    schedule: Schedule,
    validate: Callable[[], Validation],
    keeper: Keeper,
    clock: Clock,
) -> None:
    """Train until the schedule ends or a signal comes. Every rank runs this, and takes the same turns."""
    journal = keeper.journal
    with progress("Training", schedule.done) as update:
        while not (schedule.finished or clock.signal):
            if schedule.at.validation_is_due:
                validation = validate()
                is_best = keeper.keep_if_best(validation)
                schedule.note_validation(clock.read(), validation.metrics["AP"] or 0)
                journal.add_validation(validation.metrics, is_best)
            else:
                rate = schedule.rate()
                losses = trainer.train_step(_next_batch(batches, keeper), rate)
                schedule.advance(clock.read())
                journal.add_step(losses, rate * trainer.config.lr)
                update(schedule.done, f"epoch {schedule.epoch:.1f}  loss {journal.recent_loss():.2f}")
            if clock.signal or schedule.save_is_due():
                keeper.save_state()
    if schedule.finished and schedule.done < 1:
        say(f"Stopping early: AP has not risen in {schedule.at.stale} validations (train.patience).")


def _next_batch(batches: Iterator[list[Batch]], keeper: Keeper) -> list[Batch]:
    try:
        return next(batches)
    except UserError as error:
        keeper.save_state()
        raise UserError(f"{error}\nThen run the same command with --resume, to go on from the last save.") from None
