"""One rank's training run, from its config to its folder."""

from contextlib import ExitStack, closing
from pathlib import Path

import torch

from vision.allocator import freed_memory_kept
from vision.config import Config
from vision.console import say
from vision.cores import usable_cores
from vision.errors import NonFiniteOutput, UserError, listing
from vision.evaluation.coco import Metrics, coco_metrics
from vision.evaluation.matching import Matches
from vision.evaluation.report import write_report
from vision.evaluation.summary import summary
from vision.folders import BEST, RESUME, claimed
from vision.hardware import Hardware
from vision.inference.evaluate import detect_split
from vision.inference.model import Model
from vision.team import Team
from vision.training.batches import training_batches
from vision.training.clock import Clock, handling_stops
from vision.training.job import Job, Run
from vision.training.keeper import Keeper, Validation
from vision.training.loop import fit
from vision.training.plan import SAMPLE, Plan, plan_new_run, plan_resumed_run
from vision.training.plots import picture_predictions, plot_curves
from vision.training.schedule import Position, Schedule
from vision.training.step import Trainer
from vision.weights.checkpoint import Checkpoint

_MOST_GPU_WORKERS = 8
_LOWER_RATES = "Start a new run with a lower train.lr, train.muon_lr and train.backbone_lr"
_LEAST_AP = 1e-3  # chance reaches less
_STEPS_TO_FIND_SOMETHING = 200


def run_training(job: Job, team: Team) -> Run:
    _hardware(job.config, team)  # a mistake in it shows before any folder is made
    with ExitStack() as stack:
        plan, folder = team.from_leader(lambda: _prepare(job, stack))
        hardware = _hardware(plan.config, team)
        if hardware.device.type == "cpu":
            stack.enter_context(freed_memory_kept())
        try:
            keeper = _train(plan, folder, job.started, hardware, team)
        except torch.OutOfMemoryError:
            raise UserError(f"{hardware} ran out of memory. {_memory_advice(plan.config, team)}") from None
        except NonFiniteOutput:
            raise UserError(f"The run in {folder} diverged: its model gives NaN. {_LOWER_RATES}.") from None
        if team.leads:
            _wrap_up(plan, keeper, job.source)
    return Run(folder, keeper.best)


def _hardware(config: Config, team: Team) -> Hardware:
    hardware = Hardware.choose(config.train.device, config.train.precision)
    if len(kinds := set(team.gathered(f"{hardware.device.type} in {hardware.precision}"))) > 1:
        raise UserError(
            f"The ranks would mix {listing(sorted(kinds))}. Set train.device and train.precision to suit all."
        )
    return hardware


def _prepare(job: Job, stack: ExitStack) -> tuple[Plan, Path]:
    """A new run's folder is made only when all has been checked. It stays locked until `stack` closes."""
    name = Path(job.source).stem
    if job.resume and job.out and Path(job.out, RESUME).exists():
        folder = stack.enter_context(claimed(job.out, name, resume=True))
        return plan_resumed_run(job.config, folder), folder
    if job.resume:
        say(f"{job.out} holds nothing to resume yet, so the run starts from its beginning.")
    return plan_new_run(job.config), stack.enter_context(claimed(job.out, name, job.resume, job.config.data.path))


def _train(plan: Plan, folder: Path, started: float, hardware: Hardware, team: Team) -> Keeper:
    config, start, categories = plan.config, plan.start, plan.start.categories
    trainer = Trainer(start.detector(folder), config.train, hardware, team, config.seed)
    if start.training:
        trainer.restore(start.training["trainer"], start.training_tensors)
    schedule = Schedule(config, len(plan.train), len(plan.val), Position(**start.training.get("position", {})))
    model = Model(trainer.average.detector, categories, start.sizing, hardware, cameras=start.cameras)
    _announce(config, folder, hardware, team)

    def validate() -> Validation:
        results = detect_split(model, plan.val, categories, team)
        metrics = coco_metrics(plan.val, categories, results, plan.cap)
        return Validation(results, metrics, Matches.of(plan.val, results, plan.cap).best_threshold())

    batches = training_batches(config, plan.train, team.rank, team.size)
    stream = batches.stream(schedule.orders(), _workers(config, hardware, team), hardware.device.type == "cuda")
    clock = Clock(team, started - schedule.at.now)
    with handling_stops(clock.hear), closing(stream):
        keeper = Keeper(folder, plan, trainer, schedule)
        with closing(keeper.journal):
            fit(trainer, stream, schedule, validate, keeper, clock)
        team.finish()  # no rank leaves before the leader has saved
    if not schedule.finished:
        say(f"Stopped after step {schedule.at.step} and saved. To go on, run the same command with --resume.")
        raise SystemExit(128 + clock.signal)
    return keeper


def _announce(config: Config, folder: Path, hardware: Hardware, team: Team) -> None:
    limit = f" or {config.train.minutes:g} minutes" if config.train.minutes else ""
    ranks = f"{team.size} x " if team.size > 1 else ""
    say(f"Training on {ranks}{hardware} for up to {config.train.epochs} epochs{limit}, into {folder}.")
    if (idle := team.size - config.train.batch_size) > 0:
        say(f"{idle} of the {team.size} ranks get no image. Set train.batch_size={2 * team.size} or more to use them.")


def _workers(config: Config, hardware: Hardware, team: Team) -> int:
    if config.data.workers is not None:
        return config.data.workers
    if hardware.device.type == "cpu":  # workers would only take cores from the model
        return 0
    return max(1, min(_MOST_GPU_WORKERS, usable_cores() // team.local_size - 1))


def _memory_advice(config: Config, team: Team) -> str:
    """The next remedy with which the run can go on, while there is one."""
    own = -(-config.train.batch_size // team.size)
    if config.train.accumulate < own:
        return f"Run again with --resume train.accumulate={min(2 * config.train.accumulate, own)}, to split the batch."
    if not config.model.backbone.checkpointing:
        return "Run again with --resume model.backbone.checkpointing=true, which only costs time."
    return f"One image does not fit. Start a new run with a data.size under {config.data.size}, or a smaller backbone."


def _wrap_up(plan: Plan, keeper: Keeper, source: str) -> None:
    folder, detector = keeper.folder, keeper.trainer.average.detector
    saved = Checkpoint.read(best := folder / BEST)
    detector.load_state_dict(saved.tensors)
    model = Model(detector, saved.categories, saved.sizing, keeper.trainer.hardware, saved.cameras, saved.threshold)
    results = keeper.best_results
    if results is None:  # the best model is from before the run was resumed
        results = detect_split(model, plan.val, saved.categories)
    plot_curves(keeper.journal.pages.records, curves := folder / "curves.png")
    picture_predictions(model, plan.val, folder / "predictions.jpg")
    about = keeper.about()
    write_report(
        folder, plan.val, saved.categories, results, keeper.best, about, levels=saved.cameras.levels, curves=curves
    )
    _check_it_learned(keeper)
    say(f"\n{summary(keeper.best, about)}")
    if _finds_nothing(keeper.best):
        say(f"The model finds nothing yet, after {keeper.schedule.at.step} steps. Train it for longer.")
    else:
        say(f"The best model is {best}, and report.html beside it shows where it fails.")
    if plan.config.data.path == str(SAMPLE):
        say(
            f"\nThat was synthetic data. To train on your own (COCO, Pascal VOC or YOLO):\n"
            f"  viper-detr train {source} --data PATH"
        )


def _finds_nothing(metrics: Metrics) -> bool:
    return metrics["AP"] is not None and metrics["AP"] < _LEAST_AP


def _check_it_learned(keeper: Keeper) -> None:
    """A short run may find nothing yet. One whose loss has grown, or a longer one, has failed."""
    records, steps = keeper.journal.pages.records, keeper.schedule.at.step
    losses = [record["loss"] for record in records if record["kind"] == "train"]
    has_grown = bool(losses) and keeper.journal.recent_loss() > 2 * losses[0]
    if not _finds_nothing(records[-1]):
        return
    if not _finds_nothing(keeper.best):
        say(f"The run diverged: its last AP is 0, so the best model is an earlier one. {_LOWER_RATES}.")
    elif has_grown or steps >= _STEPS_TO_FIND_SOMETHING:
        raise UserError(
            f"The run in {keeper.folder} diverged or learned nothing: after {steps} steps its AP is 0. "
            f"{_LOWER_RATES}, and see with check_data that the boxes sit on their objects."
        )
