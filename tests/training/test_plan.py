import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

import vision
from vision.config.auto import fitted
from vision.data.records import Split


def split_of(image, side, count):
    """Four images of this width and height, with `count` square objects each, spread evenly."""
    rng, total = np.random.default_rng(0), 4 * count
    corners = rng.uniform(0, np.array(image) - side, (total, 2))
    flags, names = np.zeros(total, bool), np.array([b"x"] * 4)
    return Split(
        *(names, names[:, None], np.arange(4), np.full(4, ""), np.arange(4), np.tile(image, (4, 1))),
        *(np.arange(5) * count, np.hstack([corners, corners + side]), np.zeros(total, int), np.full(total, side**2)),
        *(flags, flags, flags),
    )


@pytest.mark.parametrize(
    ("image", "side", "count", "expected"),
    [
        ((640, 480), 60, 10, (448, None, 300, 50)),
        ((200, 200), 80, 2, (224, None, 300, 50)),
        ((200, 200), 10, 2, (320, None, 300, 50)),
        ((640, 480), 20, 380, (448, None, 600, 50)),
        ((640, 480), 6, 10, (448, None, 300, 50)),
        ((4000, 3000), 32, 1000, (448, 896, 300, 750)),
        ((4000, 3000), 6, 10, (448, 448, 300, 3000)),
        ((4000, 3000), 400, 10, (448, None, 300, 50)),
    ],
)
def test_the_rules(image, side, count, expected):
    config, choices = fitted(vision.load_config("detr_swin", {"data.tile": "auto"}), split_of(image, side, count))
    assert (config.data.size, config.data.tile, config.model.head.queries, config.train.epochs) == expected
    assert len(choices) == 4 and fitted(config, None) == (config, [])


def test_a_given_value_wins_and_minutes_are_used_in_full():
    given = {"data.size": 320, "data.tile": None, "model.head.queries": 7, "train.minutes": 5}
    config, (choice,) = fitted(vision.load_config("detr_swin", given), split_of((4000, 3000), 8, 500))
    assert (config.data.size, config.data.tile, config.model.head.queries) == (320, None, 7)
    assert str(choice).startswith("train.epochs=null")


@pytest.fixture
def specks(tmp_path):
    """Large images with objects that vanish at an input of 64 px."""
    rng = np.random.default_rng(0)
    for split, count in (("train", 8), ("val", 2)):
        (tmp_path / "specks" / split).mkdir(parents=True)
        for index in range(count):
            image, lines = Image.fromarray(rng.integers(90, 140, (160, 208, 3), np.uint8)), []
            for x, y in np.mgrid[0:208:52, 0:160:53][:, :, :3].reshape(2, -1).T + rng.integers(36, size=(12, 2)):
                ImageDraw.Draw(image).rectangle((x, y, x + 13, y + 13), "red")
                lines.append(f"0 {(x + 7) / 208} {(y + 7) / 160} {14 / 208} {14 / 160}")
            image.save(path := tmp_path / "specks" / split / f"{split}{index}.png")
            path.with_suffix(".txt").write_text("\n".join(lines))
    return tmp_path / "specks"


def test_small_objects_are_learned_and_found_in_tiles_that_the_model_remembers(specks, tiny, cli, tmp_path):
    changes = {"data.tile": "auto", "train.epochs": 150, "train.validate_every": 150}
    settings = [f"{key}={value}" for key, value in (tiny | changes).items()]
    planned = cli("check_data", specks, *settings)[1]
    code, printed = cli("train", "detr_swin", "--data", specks, "--out", "run", *settings)
    (line,) = [line for line in printed.splitlines() if "data.tile=64" in line]
    assert code == 0 and line in planned

    trained = json.loads((tmp_path / "run/metrics.json").read_text())
    model = vision.load("run", precision="fp32")
    assert trained["AP50"] > 0.9 and trained["about"]["tile"] == 64
    assert vision.evaluate(model, specks)["AP"] == pytest.approx(trained["AP"], abs=1e-3)
    assert vision.evaluate(model, specks, tile=0)["AP50"] < 0.5
    assert len(model.predict(specks / "val/val0.png")) == pytest.approx(12, abs=1)


def test_a_finished_run_trains_on_and_keeps_its_split_and_best_model(make_blocks, tiny, tmp_path):
    data, records = make_blocks({1: "red"}, train=16) / "train", []
    first = vision.train("detr_swin", data, tmp_path, overrides=tiny | {"train.epochs": 2})
    split, config = (tmp_path / "split.json").read_text(), tmp_path / "config.yaml"
    with pytest.raises(vision.UserError, match=r"has had 2\.\d epochs"):
        vision.train(config, resume=True, overrides={"train.epochs": 1})
    second = vision.train(config, resume=True, overrides={"train.epochs": 4}, callbacks=[records.append])
    assert records[0]["epoch"] > 2 and records[-1]["epoch"] == pytest.approx(4, abs=0.3)
    assert second.metrics["AP"] >= first.metrics["AP"] and (tmp_path / "split.json").read_text() == split
    assert vision.train(config, resume=True).metrics == second.metrics and vision.load_config(config).train.epochs == 4


def test_more_minutes_go_on_from_the_time_used_and_warm_up_again():
    from vision.training.schedule import Schedule

    def run(schedule, now):
        rates = []
        while schedule.done < 1:
            rates.append(schedule.rate())
            schedule.advance(now := now + 1)
        return rates, now

    settings = {"train.epochs": None, "train.batch_size": 2}
    configs = [vision.load_config("detr_swin", settings | {"train.minutes": minutes}) for minutes in (10, 40)]
    _, now = run(first := Schedule(configs[0], 100, 1), 0)
    (second := Schedule(configs[1], 100, 1, first.state)).change_length()
    rates, now = run(second, now)
    assert rates[0] < 0.05 and max(rates) == 1 and rates[-1] < 0.01 and 2385 < now <= 2400
