"""Give each labelled image the files that the model sees: its colour image, its thermal image, or both."""

from pathlib import Path

from vision.data.formats.raw import Entry, RawSplit
from vision.data.formats.tree import Tree
from vision.errors import UserError, listing
from vision.structures import Cameras

_PAIRING_HELP = (
    "Pairs lie in sibling folders such as visible/ and thermal/, under one name. For other names, set data.pairing."
)


def choose_cameras(raw_splits: list[RawSplit], tree: Tree, cameras: Cameras) -> list[str]:
    """Set each entry's `image` to the one that its boxes are drawn on, and its `inputs`. Returns notes."""
    twins = {entry.image: tree.pairing.twins(entry.image) for raw in raw_splits for entry in raw.entries if entry.found}
    if cameras.use == "visible":  # a folder beside the dataset may be another dataset
        twins = {
            image: own for image, own in twins.items() if own and all(twin.is_relative_to(tree.root) for twin in own)
        }
    if not any(twins.values()):
        if cameras.use == "both" and twins:
            raise UserError(f"No image in {tree.root} has a partner: {listing(twins, 3)}. {_PAIRING_HELP}")
        return ["No pairs were found, so the labelled images count as thermal."] if cameras.use == "thermal" else []

    seen = ["visible", "thermal"] if cameras.use == "both" else [cameras.use]
    faults, frames = [], {}
    for raw in raw_splits:
        scenes: dict[frozenset[Path], Entry] = {}
        for entry in raw.entries:
            if not entry.found:  # reported with the other missing images
                scenes[frozenset([entry.image, entry.source])] = entry
                continue
            own, images = _images_by_camera(entry.image, twins.get(entry.image, {}), tree)
            frame = cameras.frame or own
            if lacking := {*seen, frame} - images.keys():
                faults.append(f"{entry.image} has no {lacking.pop()} partner.")
            elif len(twins.get(entry.image, {})) > 1 and {*seen, frame} != {own}:
                faults.append(f"{entry.image} has several partners: {listing(twins[entry.image])}.")
            else:
                # Both images of a pair may be listed. The one with labels counts, or else the one that is meant.
                scene, meant = frozenset(images.values()), own == (cameras.frame or seen[0])
                if scene not in scenes or (entry.labelled, meant) > (scenes[scene].labelled, False):
                    frames[scene] = frame
                    inputs = tuple(images[camera] for camera in seen)
                    scenes[scene] = entry._replace(image=images[frame], inputs=inputs)
        raw.entries = list(scenes.values())
    if faults:
        raise UserError("\n".join([f"{len(faults):,} images cannot be paired:", *faults, _PAIRING_HELP]))
    return [
        f"The images come in pairs. Boxes are drawn on the {listing(sorted(set(frames.values())))} ones (model.frame)."
    ]


def _images_by_camera(image: Path, twins: dict[Path, str], tree: Tree) -> tuple[str, dict[str, Path]]:
    """The image's own camera, and the scene's image from each."""
    for twin, camera in twins.items():
        own = "visible" if camera == "thermal" else "thermal"
        return own, {own: image, camera: twin}
    own = tree.pairing.camera("/".join(tree.parts(image))) or "visible"
    return own, {own: image}
