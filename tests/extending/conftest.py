from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def plugin():
    return str(Path(__file__).with_name("tiny_parts.py"))


@pytest.fixture(scope="session")
def few_pairs(make_blocks):
    return make_blocks({1: "red", 2: "lime"}, train=8, val=2, sizes=((64, 64),), paired=True)


@pytest.fixture(scope="session")
def custom(plugin, few_pairs):
    """The settings of a run of four steps in which every part is a user's, with an option of its own."""
    return {
        "plugins": [plugin],
        "model": {
            "cameras": "both",
            "frame": "thermal",
            "backbone": {"name": "patches", "widths": [6, 10], "freeze": 1},
            "fusion": {"name": "blend", "share": 0.25},
            "neck": {"name": "coarsest", "kernel": 3},
            "head": {"name": "cells", "width": 16, "dropout": 0.1},
        },
        "criterion": {"name": "balanced", "start": 0.5, "l1_weight": 3, "matcher": {"l1_cost": 4}},
        "data": {"path": few_pairs, "size": 64},
        "train": {"epochs": 2, "batch_size": 4, "precision": "fp32", "loggers": []},
    }


@pytest.fixture
def no_report(monkeypatch):
    """For runs whose pictures and report no test looks at: they take longer than the training."""
    monkeypatch.setattr("vision.training.run.wrap_up", lambda trainer: None)
