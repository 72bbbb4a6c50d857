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

    used = ["visible", "thermal"] if cameras.use == "both" else [cameras.use]
    faults, references = [], {}
    for raw in raw_splits:
        by_pair: dict[frozenset[Path], Entry] = {}
        for entry in raw.entries:
            if not entry.found:  # reported with the other missing images
                by_pair[frozenset([entry.image, entry.source])] = entry
                continue
            own, images = _images_by_camera(entry.image, twins.get(entry.image, {}), tree)
            reference = cameras.frame or own
            if lacking := {*used, reference} - images.keys():
                faults.append(f"{entry.image} has no {lacking.pop()} partner.")
            elif len(twins.get(entry.image, {})) > 1 and {*used, reference} != {own}:
                faults.append(f"{entry.image} has several partners: {listing(twins[entry.image])}.")
            else:
                # Both images of a pair may be listed. The one with labels counts, or else the one that is meant.
                pair = frozenset(images.values())
                is_meant = own == (cameras.frame or used[0])
                if pair not in by_pair or (entry.labelled, is_meant) > (by_pair[pair].labelled, False):
                    references[pair] = reference
                    inputs = tuple(images[camera] for camera in used)
                    by_pair[pair] = entry._replace(image=images[reference], inputs=inputs)
        raw.entries = list(by_pair.values())
    if faults:
        raise UserError("\n".join([f"{len(faults):,} images cannot be paired:", *faults, _PAIRING_HELP]))
    drawn_on = listing(sorted(set(references.values())))
    return [f"The images come in pairs. Boxes are drawn on the {drawn_on} ones (model.frame)."]


def _images_by_camera(image: Path, twins: dict[Path, str], tree: Tree) -> tuple[str, dict[str, Path]]:
    """The image's own camera, and the pair's image from each."""
    for twin, camera in twins.items():
        own = "visible" if camera == "thermal" else "thermal"
        return own, {own: image, camera: twin}
    own = tree.pairing.camera("/".join(tree.parts(image))) or "visible"
    return own, {own: image}
