"""Start one process for each local device, and end them all as soon as one fails."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path
from typing import Any

from vision.cores import usable_cores
from vision.errors import UserError
from vision.training.clock import handling_stops
from vision.training.job import Job, Run


def launch(job: Job, devices: int) -> Run:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "job").write_text(job.model_dump_json(exclude_unset=True), encoding="utf-8")
        command = [sys.executable, "-c", f"from {__name__} import work; work()", name]
        # In sessions of their own, the ranks get Ctrl-C only once: from here.
        ranks = [
            subprocess.Popen(command, stdin=subprocess.PIPE, env=_environment(rank, devices), start_new_session=True)
            for rank in range(devices)
        ]

        def forward(number: int, _: object) -> None:
            for rank in ranks:
                rank.send_signal(number)

        try:
            with handling_stops(forward):
                while None in (codes := [rank.poll() for rank in ranks]) and not any(codes):
                    time.sleep(0.05)
        finally:
            for rank in ranks:
                rank.kill()
                rank.communicate()
        return _outcome(scratch, codes)


def work() -> None:
    """The life of one rank."""
    scratch, rank = Path(sys.argv[1]), os.environ["RANK"]
    threading.Thread(target=_end_with_the_launcher, daemon=True).start()
    outcome: dict[str, Any]
    try:
        from vision.team import join_team
        from vision.training.run import run_training

        job = Job.model_validate_json((scratch / "job").read_bytes())
        run = run_training(job, join_team((scratch / "rendezvous").as_uri()))
        code, outcome = 0, {"folder": str(run.folder), "metrics": run.metrics}
    except (UserError, OSError) as error:
        code, outcome = 2, {"mistake": str(error)}
    except (SystemExit, KeyboardInterrupt) as stop:
        code, outcome = 1, {"stop": getattr(stop, "code", 130)}
    except Exception:
        code, outcome = 1, {"failure": f"Rank {rank} failed:\n{traceback.format_exc()}"}
    (scratch / rank).write_text(json.dumps(outcome))
    (scratch / rank).rename(scratch / f"{'failed' if code else 'done'}-{time.monotonic_ns():020}")
    sys.stdout.flush()
    os._exit(code)  # tearing down the process group could wait for ranks that are gone


def _environment(rank: int, devices: int) -> dict[str, str]:
    defaults = {"OMP_NUM_THREADS": str(max(1, usable_cores() // devices))}
    if sys.platform == "linux":  # the ranks have no need to listen on the network
        defaults |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    places = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": devices, "LOCAL_WORLD_SIZE": devices}
    own = {name: str(value) for name, value in places.items()} | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return defaults | os.environ | own


def _end_with_the_launcher() -> None:
    """The pipe closes when the launcher dies, however it does."""
    os.read(0, 1)
    os._exit(1)


def _outcome(scratch: Path, codes: list[int | None]) -> Run:
    """The first failure is the cause. The other ranks fail only because they lose that one."""
    for rank, code in enumerate(codes):
        if code == -signal.SIGTERM:  # it came before training had begun
            raise SystemExit(128 + signal.SIGTERM)
        if code and code < 0:
            raise UserError(
                f"Rank {rank} was killed by signal {-code}, perhaps for lack of memory. Go on with --resume."
            )
    reports = sorted(scratch.glob("failed-*" if any(codes) else "done-*"))
    if not reports:
        raise RuntimeError(f"The ranks ended with the codes {codes}.")
    match json.loads(reports[0].read_text()):
        case {"mistake": message}:
            raise UserError(message)
        case {"stop": status}:
            raise SystemExit(status)
        case {"failure": message}:
            raise RuntimeError(message)
        case outcome:
            return Run(Path(outcome["folder"]), outcome["metrics"])
