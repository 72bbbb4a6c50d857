"""Against the real MLflow and W&B, with their stores in a folder and all their reporting off."""

import json
import os
import sys

import pytest

import vision

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("MLFLOW_", "WANDB_")):
            monkeypatch.delenv(name)
    settings = {
        "DO_NOT_TRACK": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/store.db",
        "MLFLOW_EXPERIMENT_NAME": "blocks",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_PROJECT": "blocks",
        **{f"WANDB_{name}_DIR": str(tmp_path / "home") for name in ("CACHE", "CONFIG", "DATA")},
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


def stopped_and_resumed(settings, logger):
    """Returns the values of the log, by the names that they should have, with their steps."""
    records, overrides = [], {"train.loggers": [logger]}
    vision.train(settings, out="run", overrides=overrides, callbacks=[records.append, lambda record: True])
    overrides["train.accumulate"] = 2
    vision.train(settings, out="run", overrides=overrides, callbacks=[records.append], resume=True)
    assert [record["step"] for record in records] == [1, 1, 2, 4]
    return {
        (f"{record['kind']}/{name}", record["step"]): value
        for record in records
        for name, value in record.items()
        if name not in ("kind", "step", "seconds") and value is not None
    }


def test_mlflow_gets_one_run_with_the_config_and_every_record(custom):
    expected = stopped_and_resumed(custom, "mlflow")

    import mlflow

    client = mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("blocks").experiment_id])
    assert (run.info.run_name, run.info.status) == ("run", "FINISHED")
    assert run.data.params["model.fusion.share"] == "0.25"
    assert (run.data.params["train.accumulate"], run.data.tags["train.accumulate"]) == ("1", "2")
    points = [point for name in run.data.metrics for point in client.get_metric_history(run.info.run_id, name)]
    assert {(point.key, point.step): point.value for point in points} == expected

    client.delete_run(run.info.run_id)
    with pytest.raises(vision.UserError, match=r"(?s)MLflow cannot open its run.*delete run/mlflow_run\.txt"):
        vision.train(custom, out="run", overrides={"train.loggers": ["mlflow"]}, resume=True)


def wandb_records(file):
    """An offline run's file is a LevelDB log: blocks of 32 KiB with fragments, which each have a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, fragments = file.read_bytes(), 7, b""
    while at < len(content):
        if -at % 32768 < 7:
            at += -at % 32768
        end = at + 7 + int.from_bytes(content[at + 4 : at + 6], "little")
        fragments += content[at + 7 : end]
        if content[at + 6] in (1, 4):  # a whole record, or its last fragment
            yield Record.FromString(fragments)
            fragments = b""
        at = end


def values_of(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def test_wandb_gets_one_run_with_the_config_and_every_record(custom, tmp_path):
    import wandb

    try:
        expected = stopped_and_resumed(custom, "wandb")
    finally:
        wandb.teardown()
    files = sorted((tmp_path / "run/wandb").glob("offline-run-*/*.wandb"))
    records = [record for file in files for record in wandb_records(file)]

    runs = {(one.run.run_id, one.run.project, one.run.display_name) for one in records if one.HasField("run")}
    assert runs == {((tmp_path / "run/wandb_run.txt").read_text(), "blocks", "run")}
    config = values_of(item for one in records for item in one.config.update)
    assert (config["model"]["fusion"]["share"], config["train"]["accumulate"]) == (0.25, 2)
    rows = [values_of(one.history.item) for one in records if one.HasField("history")]
    assert {(name, row["step"]): value for row in rows for name, value in row.items() if "/" in name} == expected


@pytest.mark.parametrize("logger", ["mlflow", "wandb"])
def test_a_missing_package_is_refused_before_the_folder_is_made(logger, cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, logger, None)
    code, printed = cli("train", "detr_swin", f"train.loggers=[{logger}]")
    assert code == 2
    assert f'pip install ".[{logger}]"' in printed
    assert not list(tmp_path.iterdir())
