"""Scripted experts and judges for the router's tests."""

import base64
import io
import json

from PIL import Image
from servers import chat_reply

from forewarn.router import Scene
from forewarn.router.config import RouterConfig
from forewarn.router.debates import Ruling, cited
from forewarn.router.scenes import rule_risk


def png(colour="grey", size=(200, 100)):
    Image.new("RGB", size, colour).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def make_scene(seconds=1.0, number=1, colour="grey", **fields):
    """One box that is so many seconds away, and a harmless one."""
    boxes = [
        {
            "number": number,
            "corners": [20, 10, 60, 50],
            "label": "van",
            "distance": 10 * seconds,
            "speed": 10,
        },
        {"number": number + 1, "corners": [100, 10, 140, 50], "label": "tree", "in_path": False},
    ]
    images = [{"data": base64.b64encode(png(colour)).decode()}]
    return Scene.model_validate({"images": images, "boxes": boxes} | fields)


def text_of(body):
    content = body["messages"][0]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


def part_of(body):
    text = text_of(body)
    if "Assess the risk" in text:
        return "alpha" if "Look for the hazard" in text else "beta"
    return "question" if "Write one short question" in text else "judge" if "colleagues" in text else "answer"


def says(risk, *boxes, reason="I see it."):
    return chat_reply(json.dumps({"risk": risk, "boxes": boxes, "reason": reason}))


class Parts:
    """A server's script. Each part gets a reply, or a function of the request."""

    def __init__(self, **parts):
        self.parts = {
            "alpha": says("High", 1),
            "beta": says("High", 1),
            "question": chat_reply("Where is the van? It is"),
            "answer": lambda body: chat_reply(f"{body['model']} answers"),
        } | parts

    def __call__(self, body):
        reply = self.parts[part_of(body)]
        return reply(body) if callable(reply) else reply


class RuleJudge:
    """Applies the risk rule to the cited boxes, and is always satisfied unless told otherwise."""

    threshold = 0.0

    def __init__(self, **fixed):
        self.fixed = fixed

    def rule(self, scene, rounds):
        boxes = sorted(cited(rounds))
        return Ruling(
            **{"status": "sufficient", "risk": rule_risk(scene.among(boxes)) or "Low", "boxes": boxes}
            | self.fixed
        )


def router_config(url, **settings):
    """Most tests are of the debate, so it is held even though their scenes are measured."""
    settings["debate"] = {"always": True} | settings.get("debate", {})
    experts = {
        tier: {"model": f"zq-{tier}", "base_url": url, "price": price}
        for tier, price in (("small", 1), ("medium", 2), ("large", 4))
    }
    return RouterConfig.model_validate(
        {"experts": experts, "judge": {"model": "zq-judge", "base_url": url}} | settings
    )
