"""Start one process for each local device, and end them all as soon as one fails."""

import os
import pickle
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from vision.errors import UserError
from vision.runtime.clock import handling_stops
from vision.utils.registry import plugin_modules
from vision.utils.threads import usable_cores


def launch(function: str, job: Any, devices: int, callback: Callable[[Any], Any]) -> Any:
    """Call `function(job, world, callback)` on each of `devices` ranks, and return what one of them returns.

    `function` is given as "module:name". Only rank 0 may use `callback`, which runs in this process.
    """
    if "LOCAL_RANK" in os.environ:
        raise UserError(
            "The processes have been started already. Under torchrun, leave out --devices. "
            "In a script, call vision.train under `if __name__ == '__main__':`."
        )
    ours, theirs = Pipe()
    with tempfile.TemporaryDirectory() as name, ours, theirs:
        scratch, script = Path(name), getattr(sys.modules["__main__"], "__file__", None)
        (scratch / "job").write_bytes(pickle.dumps((function, job, plugin_modules(), script)))
        command = [sys.executable, "-c", f"from {__name__} import work; work()", name, str(theirs.fileno())]
        # In sessions of their own, the ranks get Ctrl-C only once: from here.
        options: dict[str, Any] = {"stdin": subprocess.PIPE, "pass_fds": [theirs.fileno()], "start_new_session": True}
        ranks = [subprocess.Popen(command, env=_environment(rank, devices), **options) for rank in range(devices)]

        def forward(number: int, _: object) -> None:
            for rank in ranks:
                rank.send_signal(number)

        def answer(message: Any) -> Any:
            try:
                return callback(message)
            except Exception as error:  # the ranks save and stop first
                failures.append(error)
                forward(signal.SIGTERM, None)
                return None

        failures: list[Exception] = []
        try:
            with handling_stops(forward):
                while None in (codes := [rank.poll() for rank in ranks]) and not any(codes):
                    if ours.poll(0.05):
                        ours.send(answer(ours.recv()))
        finally:
            for rank in ranks:
                rank.kill()
                rank.communicate()
        if failures:
            raise failures[0]
        return _outcome(scratch, codes)


def work() -> None:
    """The life of one rank."""
    scratch, rank = Path(sys.argv[1]), os.environ["RANK"]
    threading.Thread(target=_end_with_the_launcher, daemon=True).start()
    launcher = Connection(int(sys.argv[2]))

    def callback(message: Any) -> Any:
        launcher.send(message)
        return launcher.recv()

    outcome: dict[str, Any]
    try:
        from vision.runtime.distributed import init_distributed

        function, job, plugins, script = pickle.loads((scratch / "job").read_bytes())
        _register_again(plugins, script)
        world = init_distributed((scratch / "rendezvous").as_uri())
        code, outcome = 0, {"result": resolve_name(function)(job, world, callback)}
    except (UserError, OSError) as error:
        code, outcome = 2, {"mistake": str(error)}
    except (SystemExit, KeyboardInterrupt) as stop:
        code, outcome = 1, {"stop": getattr(stop, "code", 130)}
    except Exception:
        code, outcome = 1, {"failure": f"Rank {rank} failed:\n{traceback.format_exc()}"}
    (scratch / rank).write_bytes(pickle.dumps(outcome))
    (scratch / rank).rename(scratch / f"{'failed' if code else 'done'}-{time.monotonic_ns():020}")
    sys.stdout.flush()
    os._exit(code)  # tearing down the process group could wait for ranks that are gone


def _register_again(modules: list[str], script: str | None) -> None:
    """The parts that the launcher knows. Those of a notebook cannot be had, and are refused by name if used."""
    for module in modules:
        if module != "__main__":
            import_module(module)
        elif script:
            runpy.run_path(script, run_name="__mp_main__")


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


def _outcome(scratch: Path, codes: list[int | None]) -> Any:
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
    match pickle.loads(reports[0].read_bytes()):
        case {"mistake": message}:
            raise UserError(message)
        case {"stop": status}:
            raise SystemExit(status)
        case {"failure": message}:
            raise RuntimeError(message)
        case outcome:
            return outcome["result"]
