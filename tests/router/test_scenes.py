import base64
import io
import json
from collections import Counter

import pytest
from helpers import shared
from PIL import Image
from routers import make_scene, png

from forewarn import InputError
from forewarn.router import Box, Scene, read_scenes
from forewarn.router.footage import decoded, load_footage
from forewarn.router.scenes import rule_risk
from forewarn.router.streets import HEIGHT, WIDTH, street_scenes
from forewarn.router.views import view_of

BOXES = [
    {"corners": [20, 10, 60, 50], "label": "van", "distance": 9, "speed": 6},
    {"corners": [1, 2, 30, 40]},
]


def sent(view, index=0):
    return Image.open(io.BytesIO(base64.b64decode(view.addresses[index].partition(",")[2])))


@pytest.mark.parametrize(
    ("fields", "risk"),
    [
        ({"distance": 19.9, "speed": 10}, "High"),
        ({"distance": 0, "speed": 10}, "High"),
        ({"distance": 20, "speed": 10}, "Medium"),
        ({"distance": 50, "speed": 10}, "Low"),
        ({"distance": 1, "speed": 10, "in_path": False}, "Low"),
        ({"distance": 1, "speed": 0}, "Low"),
        ({"distance": 1}, None),
    ],
)
def test_risk_follows_from_time_to_collision(fields, risk):
    assert rule_risk([Box(number=1, corners=(0, 0, 9, 9), **fields)]) == risk


def test_generated_streets_are_balanced_true_to_the_rule_and_in_view():
    scenes = street_scenes(300, 4)
    assert Counter(scene.risk for scene in scenes) == dict.fromkeys(("Low", "Medium", "High"), 100)
    assert all(rule_risk(scene.boxes) == scene.risk for scene in scenes)
    assert all(box.corners[0] < WIDTH and box.corners[2] > 0 for scene in scenes for box in scene.boxes)
    assert scenes == street_scenes(300, 4) and scenes[0].boxes != street_scenes(1, 5)[0].boxes
    first, second = (load_footage(scene).images["camera"] for scene in scenes[:2])
    assert first.size == (WIDTH, HEIGHT) and first.tobytes() != second.tobytes()


@pytest.mark.parametrize("content", [BOXES, {"boxes": BOXES, "questions": ["Why?"]}])
def test_an_image_reads_with_the_boxes_beside_it(tmp_path, content):
    (tmp_path / "road.PNG").write_bytes(png())
    (tmp_path / "road.json").write_text(json.dumps(content), encoding="utf-16")
    (scene,) = read_scenes(tmp_path / "road.PNG")
    assert (scene.id, [(box.number, box.label) for box in scene.boxes]) == (
        "road",
        [(1, "van"), (2, "object")],
    )
    assert read_scenes(tmp_path) == [scene]


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ([{"corners": [60, 10, 20, 50]}], "must be the larger"),
        ([{"corners": [0.1, 0.1, 0.5, 0.5]}], "not fractions"),
        ([{"bbox": [1, 1, 5, 5]}], "corners"),
        ([{"corners": [1, 1, 5, 5], "distance_m": 3}], "distance_m: unknown key"),
        ([{"corners": [1, 1, 5, 5], "number": 2}] * 2, "number 2 is repeated"),
        ([{"corners": [1, 1, 5, 5], "image": "rear"}], "must name its image"),
        ([{"corners": [300, 1, 400, 5]}], "outside its image of 200 by 100"),
    ],
)
def test_bad_boxes_are_named(tmp_path, boxes, cause):
    (tmp_path / "road.png").write_bytes(png())
    (tmp_path / "road.json").write_text(json.dumps(boxes))
    with pytest.raises(InputError, match=cause):
        load_footage(*read_scenes(tmp_path / "road.png"))


def test_an_empty_file_of_boxes_is_not_a_clear_road(tmp_path):
    (tmp_path / "road.png").write_bytes(png())
    (tmp_path / "road.json").write_text("\n")
    with pytest.raises(InputError, match="write that file"):
        read_scenes(tmp_path / "road.png")
    (tmp_path / "road.json").write_text("[]")
    assert read_scenes(tmp_path / "road.png")[0].boxes == []


def test_drivelm_reads_whole_and_its_tags_become_box_numbers():
    scenes = read_scenes(shared("drivelm"))
    questions = [question for scene in scenes for question in scene.questions]
    sizes = [sum(len(getattr(scene, part)) for scene in scenes) for part in ("images", "boxes", "questions")]
    assert (len(scenes), sizes) == (9, [54, 35, 790])
    assert not any("<c" in f"{question.text} {question.answer}" for question in questions)
    assert any("box 2" in question.text for question in questions)
    assert {image.size for image in load_footage(scenes[0]).images.values()} == {(1600, 900)}
    assert len({question.category for question in scenes[0].with_sample(4).questions}) == 4


@pytest.mark.parametrize(
    ("convention", "expected"),
    [("pixels", [10, 5, 30, 25]), ("thousandths", [100, 100, 300, 500]), ("fractions", [0.1, 0.1, 0.3, 0.5])],
)
def test_coordinates_follow_the_convention_and_the_resized_image(convention, expected):
    view = view_of(load_footage(make_scene()), convention, 1, 100)
    assert f"van at {expected}, 10 m away, closing at 10 m/s" in view.lines[1]
    assert sent(view).size == (100, 50)


def test_cameras_are_tiled_for_a_model_that_takes_one_image_and_boxes_move_with_them():
    images = [
        {"name": name, "data": base64.b64encode(png(name)).decode()} for name in ("red", "lime", "blue")
    ]
    footage = load_footage(Scene(images=images, boxes=[{"image": "blue", "corners": [100, 40, 260, 100]}]))
    tiled, apart = view_of(footage, "pixels", 1, 200), view_of(footage, "pixels", 3, 200)
    assert "[50, 70, 100, 100]" in tiled.lines[1] and "[100, 40, 200, 100]" in apart.lines[1]
    assert (len(tiled.addresses), len(apart.addresses)) == (1, 3)
    assert sent(tiled).getpixel((80, 85))[2] > 200
    assert sent(apart, 2).getpixel((150, 40))[0] > 150, "the box is drawn in yellow"


def test_a_turned_photograph_is_read_as_it_is_displayed():
    image, exif = Image.new("RGB", (200, 100)), Image.Exif()
    exif[0x0112] = 6
    image.save(data := io.BytesIO(), "JPEG", exif=exif)
    scene = Scene(images=[{"data": "data:image/jpeg;base64," + base64.b64encode(data.getvalue()).decode()}])
    assert load_footage(scene).images["camera"].size == (100, 200)


def test_sixteen_bit_grey_keeps_its_shades():
    Image.new("I;16", (4, 4), 0x4000).save(file := io.BytesIO(), "PNG")
    assert decoded(file.getvalue(), "deep.png").getpixel((0, 0)) == (64, 64, 64)
