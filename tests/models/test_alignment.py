import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vision
from vision.data.transforms.augment import Augmentation, Sample
from vision.data.transforms.misalign import (
    CHANNELS,
    ModalityAugment,
    moved,
    other_camera,
    resampled,
    similarity,
    to_unit,
)
from vision.models import AlignedFusion, RGBTBackbone
from vision.models.fusion.align import Aligner, _solved
from vision.models.fusion.warps import grid, warped
from vision.structures import Sizing


def texture(rng, width, height, channels, grain=16):
    coarse = rng.integers(256, size=(height // grain, width // grain, channels), dtype=np.uint8)
    return np.atleast_3d(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC))


@given(st.integers(0, 999), st.sampled_from(["visible", "thermal"]), st.sampled_from([1, 4]))
def test_the_warp_of_a_sample_says_where_the_other_camera_went(seed, frame, count):
    rng = np.random.default_rng(seed)
    samples = [
        Sample(texture(rng, 640, 480, 1, 32).repeat(4, 2), np.array([[9.0, 9, 600, 400]]), np.zeros(1))
        for _ in range(count)
    ]
    plain, warping = (
        Augmentation(Sizing(256), 0.5, (1.2, 1.5), 0.8, 0, ModalityAugment(frame, 0, 1, limits))(
            samples, 256, np.random.default_rng(seed)
        )
        for limits in ((0, 0, 0), (0.04, 0.05, 3))
    )
    own, other = (CHANNELS[camera] for camera in (frame, other_camera(frame)))
    assert np.array_equal(warping.pixels[..., own], plain.pixels[..., own]) and np.array_equal(
        warping.boxes, plain.boxes
    )

    unit = to_unit((256, 256))
    back = resampled(
        warping.pixels[..., other], np.linalg.inv(unit) @ np.vstack([warping.warp, [0, 0, 1]]) @ unit, (256, 256), 0
    )
    assert np.median(abs(back[..., 0].astype(int) - warping.pixels[..., own][..., 0])) <= 2


@given(st.integers(0, 999))
def test_borders_do_not_give_the_warp_away_and_colour_changes_leave_thermal_alone(seed):
    flat = [
        Sample(np.full((90, 120, 4), 40 * level, np.uint8), np.zeros((0, 4)), np.zeros(0)) for level in (1, 2, 4, 5)
    ]
    modality = ModalityAugment("visible", 0, 1, (0.08, 0.1, 4))
    plain, recoloured = (
        Augmentation(Sizing(64), 0.5, (0.3, 1), 0.8, colour, modality)(flat, 64, np.random.default_rng(seed)).pixels
        for colour in (0, 0.5)
    )
    assert np.array_equal(plain[..., 0], plain[..., 3]) and np.array_equal(recoloured[..., 3], plain[..., 3])


def test_one_camera_at_most_is_dropped_and_then_nothing_moves():
    rng = np.random.default_rng(0)
    draws = [ModalityAugment("thermal", 0.15, 1, (0.1, 0.1, 3)).draw(64, rng) for _ in range(2000)]
    assert all((blank is None) != (warp is None) for blank, warp in draws)
    for camera in CHANNELS:
        assert np.mean([blank == camera for blank, _ in draws]) == pytest.approx(0.15, abs=0.03)


@given(st.integers(0, 999), st.integers(1, 6))
def test_the_solver_equals_torchs(seed, size):
    torch.manual_seed(seed)
    root, values = torch.randn(2, 3, size, size)
    matrix = root @ root.mT + torch.eye(size)
    torch.testing.assert_close(_solved(matrix, values), torch.linalg.solve(matrix, values), atol=1e-4, rtol=1e-3)


@given(st.integers(0, 999))
def test_given_features_that_match_the_search_recovers_shift_scale_and_rotation(seed):
    rng, aligner = np.random.default_rng(seed), Aligner(3)
    aligner.describe = torch.nn.ModuleList([torch.nn.Identity()] * 2)
    warp = similarity((128, 96), rng.uniform(-6, 6, 2), rng.uniform(0.9, 1.1), rng.uniform(-3, 3))
    pair = np.dstack([texture(rng, 128, 96, 3, grain=4)] * 2)[..., :4]
    reference, other = (
        torch.from_numpy(one[None, ..., :3]).permute(0, 3, 1, 2) - 128.0 for one in (pair, moved(pair, "visible", warp))
    )
    truth = torch.tensor(to_unit((128, 96)) @ warp @ np.linalg.inv(to_unit((128, 96))))[None, :2].float()
    found = aligner(reference, other, torch.ones(1)).warps
    assert (warped(grid(4, 4), found) - warped(grid(4, 4), truth)).norm(dim=-1).mean() * 64 < 0.75  # cells


@pytest.mark.parametrize("frame", ["visible", "thermal"])
@pytest.mark.parametrize("dark", ["visible", "thermal"])
def test_with_a_dark_camera_nothing_moves_and_the_other_is_passed_on(tiny_swin, frame, dark):
    torch.manual_seed(0)
    body = vision.create_backbone(tiny_swin, strides=[8, 16])
    branch = RGBTBackbone([body], AlignedFusion(body.channels), frame).eval()
    images = torch.from_numpy(texture(np.random.default_rng(0), 256, 192, 4, 64)).permute(2, 0, 1)[None] / 255
    images[:, CHANNELS[dark]] = 0.02 + 0.0005 * torch.randn_like(images[:, CHANNELS[dark]])
    maps, alignment = branch(images)
    torch.testing.assert_close(alignment.warps[0], torch.eye(2, 3), atol=1e-3, rtol=0)
    lit = branch.each_camera(images)[dark == "visible"]
    assert all((fused - own).norm() < 0.15 * own.norm() for fused, own in zip(maps, lit, strict=True))


@pytest.mark.parametrize("shared", [True, False])
def test_the_branch_takes_any_backbone_and_any_size(tiny_swin, tiny_vit, shared):
    for name in (tiny_swin, tiny_vit, "resnet18"):
        body = vision.create_backbone(name, name != "resnet18", strides=[8, 32])
        maps, _ = RGBTBackbone([body] if shared else [body, body], AlignedFusion(body.channels))(
            torch.rand(2, 4, 70, 101)
        )
        assert [level.shape for level in maps] == [level.shape for level in body(torch.rand(2, 3, 70, 101))]
