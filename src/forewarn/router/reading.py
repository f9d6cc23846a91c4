"""Scenes from files: DriveLM, an image with a JSON file of boxes, or our own JSON."""

import re
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from forewarn.base.errors import InputError
from forewarn.base.files.records import read_records
from forewarn.base.files.storage import located
from forewarn.router.scenes import Scene

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")
_DRIVELM_TAG = re.compile(r"<c(\d+),\s*(\w+),[^<>]*>")


def read_scenes(source: str | PathLike[str], boxes: str | PathLike[str] | None = None) -> list[Scene]:
    """An image's boxes are in `boxes`, or else in the JSON file of the same name."""
    path = Path(source)
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    if path.suffix.lower() in _IMAGE_SUFFIXES:
        return [_image_scene(path, Path(boxes) if boxes else path.with_suffix(".json"))]
    if boxes:
        raise InputError(f"a file of boxes goes with one image, which {path} is not; leave it out")
    scenes = _folder_scenes(path) if path.is_dir() else list(_file_scenes(path))
    if not scenes:
        raise InputError(f"{path} holds no scene; give an image, DriveLM's JSON, or scenes as JSON")
    return scenes


def _folder_scenes(folder: Path) -> list[Scene]:
    files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    images = [path for path in files if path.suffix.lower() in _IMAGE_SUFFIXES]
    # DriveLM keeps its JSON in `data`.
    return [scene for path in images or sorted(folder.glob("data/*.json")) for scene in read_scenes(path)]


def _image_scene(image: Path, boxes: Path) -> Scene:
    # An empty file is a failed export, and must not pass for a clear road.
    if not (boxes.is_file() and boxes.read_bytes().strip()):
        raise InputError(f"the boxes of {image} should be in {boxes}; write that file, with [] for none")
    records = [record for _, record in read_records(boxes)]
    with located(str(boxes)):
        whole = len(records) == 1 and "boxes" in records[0]
        fields = {"id": image.stem} | (records[0] if whole else {"boxes": records})
        return Scene.model_validate(fields | {"images": [{"path": str(image.resolve())}]})


def _file_scenes(path: Path) -> Iterator[Scene]:
    for number, (where, record) in enumerate(read_records(path), 1):
        with located(where):
            if any(isinstance(value, dict) and "key_frames" in value for value in record.values()):
                frames = (frame for clip in record.values() for frame in clip["key_frames"].items())
                scenes = [_drivelm_scene(*frame) for frame in frames]
            else:
                scenes = [Scene.model_validate({"id": f"{path.stem}-{number}"} | record)]
        for scene in scenes:
            anchor_paths(scene, path.parent)
            yield scene


def anchor_paths(scene: Scene, folder: Path) -> None:
    for picture in scene.images:
        picture.path = picture.path and str((folder / picture.path).resolve())


def _drivelm_scene(token: str, frame: dict[str, Any]) -> Scene:
    """Its tags hold pixel coordinates, which mean nothing in a resized image, so they become box numbers."""

    def untagged(text: str) -> str:
        return _DRIVELM_TAG.sub(r"box \1", text)

    boxes = []
    for tag, details in frame.get("key_object_infos", {}).items():
        if not (named := _DRIVELM_TAG.fullmatch(tag)):
            raise ValueError(f"{tag!r} is not a tag such as <c1,CAM_FRONT,10.0,20.0>")
        # The visual description is left out, because it is the answer to one of the questions.
        label = (details.get("Category") or "object").lower()
        boxes.append({"number": named[1], "image": named[2], "corners": details["2d_bbox"], "label": label})
    questions = [
        {"text": untagged(pair["Q"]), "answer": untagged(pair.get("A") or "") or None, "category": category}
        for category, pairs in frame.get("QA", {}).items()
        for pair in pairs
    ]
    images = [{"name": name, "path": path} for name, path in frame["image_paths"].items()]
    return Scene.model_validate(
        {"id": token, "images": images, "boxes": boxes, "questions": questions, "source": "drivelm"}
    )
