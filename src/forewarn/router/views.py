"""A scene's images and boxes as one model's prompt. Box coordinates are converted here and nowhere else."""

import base64
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from forewarn.labelling.rendering import one_line
from forewarn.models.client import Json
from forewarn.router.footage import Footage
from forewarn.router.scenes import Box

if TYPE_CHECKING:
    from PIL.Image import Image

Convention = Literal["pixels", "thousandths", "fractions"]
Corners = Sequence[float]

_TAG = re.compile(r"<(?=[\w|/])")


def plain(text: str) -> str:
    """On one line, with no tag such as <image> left whole."""
    return _TAG.sub("< ", one_line(text))


@dataclass(frozen=True)
class Placement:
    """Where a camera's image lies in the images that are sent."""

    sheet: int
    left: int
    top: int
    width: int
    height: int

    def moved(self, corners: Corners, size: tuple[int, int]) -> Corners:
        axes = zip(corners, size * 2, (self.left, self.top) * 2, (self.width, self.height) * 2, strict=True)
        return [start + min(max(value / old, 0), 1) * new for value, old, start, new in axes]


def converted(corners: Corners, size: tuple[int, int], convention: Convention) -> list[float]:
    """From the pixels of an image that is sent, to a model's own convention."""
    if convention == "pixels":
        return [round(value) for value in corners]
    shares = [value / extent for value, extent in zip(corners, size * 2, strict=True)]
    return [round(share * 1000) if convention == "thousandths" else round(share, 3) for share in shares]


@dataclass(frozen=True)
class View:
    addresses: list[str]
    heading: str
    lines: dict[int, str]

    def asking(self, text: str) -> list[Json]:
        """The images and boxes come first, so that a prefix cache reads them once for a scene."""
        images = [{"type": "image_url", "image_url": {"url": address}} for address in self.addresses]
        opening = "\n".join([self.heading, *self.lines.values()])
        return [{"role": "user", "content": [*images, {"type": "text", "text": f"{opening}\n\n{text}"}]}]


def view_of(footage: Footage, convention: Convention, max_images: int, longest_edge: int) -> View:
    if (key := (convention, max_images, longest_edge)) not in footage.views:
        footage.views[key] = _view(footage, *key)
    return footage.views[key]


def _view(footage: Footage, convention: Convention, max_images: int, longest_edge: int) -> View:
    scene, lines = footage.scene, {}
    sheets, places = _laid_out(footage.images, max_images, longest_edge)
    for box in scene.boxes:
        place = places[name := scene.image_of(box)]
        corners, sheet = place.moved(box.corners, footage.images[name].size), sheets[place.sheet]
        _mark(sheet, corners, box.number)
        camera = f" in {plain(name)}" if len(places) > 1 else ""
        where = converted(corners, sheet.size, convention)
        lines[box.number] = f"Box {box.number}: {plain(box.label)}{camera} at {where}{_measurements(box)}"
    heading = "This is the view from a car."
    if len(places) > 1:
        layout = "in order" if len(sheets) > 1 else "tiled row by row"
        heading = f"These are a car's cameras, {layout}: {', '.join(map(plain, places))}."
    if lines:
        units = convention if convention == "pixels" else f"{convention} of the image"
        heading += f" Boxes are [left, top, right, bottom], in {units}."
    addresses = ["data:image/jpeg;base64," + base64.b64encode(as_jpeg(sheet)).decode() for sheet in sheets]
    return View(addresses, heading, lines)


def _laid_out(
    images: dict[str, "Image"], max_images: int, longest_edge: int
) -> tuple[list["Image"], dict[str, Placement]]:
    """Cameras share one sheet if the model takes fewer images than there are."""
    from PIL import Image

    sheets, places = list["Image.Image"](), {}
    for names in [[name] for name in images] if len(images) <= max_images else [list(images)]:
        columns, tiles = math.ceil(math.sqrt(len(names))), [images[name].copy() for name in names]
        for tile in tiles:
            tile.thumbnail((longest_edge // columns,) * 2)
        width, height = max(tile.width for tile in tiles), max(tile.height for tile in tiles)
        sheet = Image.new("RGB", (columns * width, math.ceil(len(tiles) / columns) * height))
        for index, (name, tile) in enumerate(zip(names, tiles, strict=True)):
            sheet.paste(tile, corner := (index % columns * width, index // columns * height))
            places[name] = Placement(len(sheets), *corner, *tile.size)
        sheets.append(sheet)
    return sheets, places


def _mark(sheet: "Image", corners: Corners, number: int) -> None:
    from PIL import ImageDraw

    pen, size = ImageDraw.Draw(sheet), max(10, sheet.width // 64)
    pen.rectangle(corners, outline="yellow", width=max(1, size // 8))
    place = (corners[0], max(0, corners[1] - size - 2))
    pen.text(place, str(number), "yellow", font_size=size, stroke_width=2, stroke_fill="black")


def _measurements(box: Box) -> str:
    way, speed = "closing" if (box.speed or 0) >= 0 else "receding", abs(box.speed or 0)
    facts = [
        "" if box.distance is None else f"{box.distance:g}{_give_or_take(box.distance_error)} m away",
        "" if box.speed is None else f"{way} at {speed:g}{_give_or_take(box.speed_error)} m/s",
        "" if box.in_path is None else "in our path" if box.in_path else "beside our path",
    ]
    return "".join(f", {fact}" for fact in facts if fact)


def _give_or_take(error: float | None) -> str:
    return f" ± {error:g}" if error else ""


def as_jpeg(image: "Image") -> bytes:
    image.save(data := io.BytesIO(), "JPEG", quality=90)
    return data.getvalue()
