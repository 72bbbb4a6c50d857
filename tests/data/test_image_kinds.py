import base64
import os

import cv2
import numpy as np
import pytest
from PIL import Image

from vision.data.checks.images import _stamp, cache_folder, digest
from vision.data.images import read_image
from vision.errors import UserError

CAT = ("cat", 10, 5, 30, 20)
NOISE = np.random.default_rng(0).integers(0, 250, (50, 100, 4), np.uint8)
PHOTO = Image.fromarray(NOISE[..., :3])
TEAL_HEIC = base64.b85decode(  # 100x50; the decoder that we depend on cannot encode
    "0000SW^{RQXk}?*00000ZE0pPXk}?*ZE0a<0004fZDn*}000000000XXk=`10000000000aA{+700000000000000000000B57=IV*mgE07O6l"
    "0RRC200001p#T8@00000001ih001LtX>Mi!000000RR916=`l}WdZ;I000310BCk&F#rGn01j|zbZr0t000010002}X>f9I0002pX>en20001X"
    "Xm(>m0RwOV0058x000009`FGC{rLC*01pFT0096PKmiN^|NjGU00093kN^M!000939=ZZRVE_RDDnbDP18@KU0|1Z!00RI30{|YNG=T?xTdR_q"
    "=HMZqz<>Y%41fRt0|10#00967L;=Bb!HEC>025<xY;ta6Y<K_x01W^JfB*mh6lrsCWdHyG00000WB>pFKmY&$C}V74Z~y=RWB>pF0RR91G5`Po"
    "0RR91000000{{R2@&Et;0ssI25O8UDX#fBK00RgJ2mk;87-?{AVE_OC000000RRC7fdT^sga7~lGi_vHbN~PVCny206GgQ65aFl)`naOM)U99o"
    "f0F#^9?}*>6A8fCApozJ2Qu{5"
)


@pytest.mark.parametrize("suffix", ["avif", "HEIC", "jp2"])
def test_newer_formats(files, suffix):
    path = files.text(f"a.{suffix}", TEAL_HEIC)
    if suffix != "HEIC":
        files.images(path.name)
    files.yolo("a.txt", [CAT])
    files.text("classes.txt", "cat")
    assert files.boxes() == {"all": {path.name: [CAT]}}
    np.testing.assert_allclose(read_image(path), np.broadcast_to([0, 128, 128], (50, 100, 3)), atol=4)
    path.write_bytes(path.read_bytes()[:-20])
    assert f"{path.name} cannot be read" in files.refusal()


@pytest.mark.parametrize("suffix", ["tiff", "gif", "png", "webp"])
def test_further_pages_are_refused(tmp_path, suffix):
    PHOTO.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=[PHOTO.rotate(180)])
    with pytest.raises(UserError, match=f"a.{suffix} has 2 (pages|frames)"):
        read_image(path)


@pytest.mark.parametrize(("name", "format"), [("a.tiff", "TIFF"), ("a.jpg", "MPO")])
def test_previews_are_no_pages(tmp_path, name, format):
    PHOTO.save(tmp_path / f"plain{name}")
    PHOTO.save(tmp_path / name, format, save_all=True, append_images=[PHOTO.reduce(2), PHOTO.reduce(4)])
    np.testing.assert_array_equal(read_image(tmp_path / name), read_image(tmp_path / f"plain{name}"))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("unspecified.tiff", Image.frombytes("RGBX", (100, 50), NOISE.tobytes()).save),
        ("called_alpha.tiff", Image.fromarray(NOISE).save),
        ("two.tiff", Image.fromarray(NOISE[..., :2]).save),
        ("deep.tiff", lambda path: cv2.imwrite(str(path), NOISE.astype(np.uint16) * 16)),
        ("thermal.png", Image.fromarray(NOISE).save),
    ],
)
def test_further_bands_are_refused(files, name, save):
    save(path := files.root / name)
    files.yolo(f"{path.stem}.txt", [CAT])
    with pytest.raises(UserError, match=f"{name} has . bands"):
        read_image(path)
    assert "bands" in files.refusal()


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("row", [np.full(100, 128), np.linspace(0, 254, 100), np.arange(-50, 50).clip(0, 15) * 17])
def test_real_transparency_is_laid_over_white(tmp_path, suffix, row):
    pixels = np.zeros((50, 100, 4), np.uint8)
    pixels[..., 3] = row
    Image.fromarray(pixels).save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_image(path), 255 - pixels[..., [3, 3, 3]])


def test_verdicts_of_a_laxer_check_do_not_count(files, monkeypatch):
    monkeypatch.setenv("VIPER_CACHE", str(files.root / ".cache"))
    PHOTO.save(path := files.root / "a.tiff", save_all=True, append_images=[PHOTO])
    files.yolo("a.txt", [CAT])
    cache_folder().mkdir()
    np.save(cache_folder() / f"images-{digest(os.fsencode(files.root)):016x}.npy", [[_stamp(path), 100, 50, 1]])
    assert "2 pages" in files.refusal()
