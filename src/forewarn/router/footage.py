"""Loading and hashing a scene's images. They are read once, so a file that changes later has no effect."""

import base64
import hashlib
import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forewarn.base.errors import InputError, first_line
from forewarn.router.scenes import Picture, Scene
from forewarn.router.streets import drawn_street

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS, MAX_FILE_BYTES = 40_000_000, 64_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP")
_ERRORS = ("distance_error", "speed_error")


@dataclass(frozen=True)
class Footage:
    scene: Scene
    files: dict[str, bytes]
    """By image name. A drawn one has none."""
    images: dict[str, "Image"]
    key: str
    views: dict[Any, Any] = field(default_factory=dict, compare=False)


def scene_key(scene: Scene, files: dict[str, bytes] | None = None) -> str:
    """A hash of the images and boxes. Not of the id, which two requests may give to different scenes."""
    files = read_files(scene) if files is None else files
    images = [(item.name, hashlib.sha256(files.get(item.name, b"")).hexdigest()) for item in scene.images]
    # A scene that states no error has the key under which stored judges know it.
    boxes = [
        box.model_dump(exclude={name for name in _ERRORS if getattr(box, name) is None})
        for box in scene.boxes
    ]
    actual = [item.actual for item in scene.images if item.actual]
    return hashlib.sha256(ascii((images, boxes, *actual)).encode()).hexdigest()[:24]


def read_files(scene: Scene) -> dict[str, bytes]:
    return {picture.name: _bytes(picture) for picture in scene.images if not picture.drawn}


def load_footage(scene: Scene) -> Footage:
    scene = scene.model_copy(deep=True)
    files = read_files(scene)
    images = {
        item.name: drawn_street(scene) if item.drawn else decoded(files[item.name], item.path or item.name)
        for item in scene.images
    }
    for box in scene.boxes:
        (width, height), (left, top, right, bottom) = images[scene.image_of(box)].size, box.corners
        if left >= width or top >= height or right <= 0 or bottom <= 0:
            raise InputError(
                f"box {box.number} of {scene.id} lies outside its image of {width} by {height}; "
                "give its corners in pixels"
            )
    return Footage(scene, files, images, scene_key(scene, files))


def decoded(data: bytes, name: str) -> "Image":
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
        # Boxes are drawn on a photograph as it is displayed.
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I"):
            # Pillow clips 16-bit grey to white where it should scale it.
            upright = upright.convert("I").point(lambda level: level / 256)
        return upright.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "its format is unknown" if isinstance(error, UnidentifiedImageError) else first_line(error)
        raise InputError(f"cannot read the image {name} ({cause}); give a JPEG, PNG, WebP or BMP") from None


def _bytes(picture: Picture) -> bytes:
    if picture.data:
        try:
            return base64.b64decode("".join(picture.data.rpartition(",")[2].split()), validate=True)
        except ValueError:
            raise InputError(
                f"the data of the image {picture.name} is not base64; encode its bytes"
            ) from None
    path = Path(picture.path or "")
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"the image {path} is missing, or over {MAX_FILE_BYTES:,} bytes; check the path")
    return path.read_bytes()
