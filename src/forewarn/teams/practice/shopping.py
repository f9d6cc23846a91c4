"""Shopping: pick the best-rated product that meets the constraints, and price the order."""

import random
from functools import partial

from forewarn.teams.practice.crew import Crew, Slot, ToolResult
from forewarn.teams.practice.maths import as_expression, calculator

ITEMS = (
    "kettle lamp chair desk backpack jacket monitor speaker blender tent helmet printer rug watch drill"
).split()
COLOURS = "red blue green black white grey yellow pink brown purple silver".split()
BRANDS = (
    "Atlas Nova Delta Summit Falcon Orion Vertex Cedar Harbor Zenith Aurora Titan Maple Comet Pioneer Echo "
    "Sierra Apex Lotus Phoenix"
).split()
BUDGETS = range(40, 200, 5)
QUANTITIES = range(2, 10)


def offers(shop: int, item: str, max_price: int, colour: str | None) -> list[tuple[str, int]]:
    """Brands and prices, best rated first. Dearer goods rate higher here."""
    shelf = random.Random(f"{shop}/{item}/{colour or 'plain'}")
    prices = [
        *sorted(shelf.sample(range(30, 220), 12), reverse=True),
        shelf.randint(20, 29),
        shelf.randint(10, 19),
    ]
    stock = zip(shelf.sample(BRANDS, len(prices)), prices, strict=True)
    return [(brand, price) for brand, price in stock if price <= max_price]


def search(shop: int, listing: str, item: str, max_price: int, colour: str | None = None) -> ToolResult:
    (brand, price), (other, other_price) = offers(shop, item, max_price, colour)[:2]
    text = listing.format(brand=brand, price=price, other=other, other_price=other_price)
    return ToolResult(text, [brand, price, other, other_price])


def play(crew: Crew) -> tuple[str, str]:
    draw = crew.random
    shop = draw.getrandbits(32)
    item, owned = draw.sample(ITEMS, 2)
    wanted_colour, owned_colour = draw.sample(COLOURS, 2)
    budget, owned_price = draw.sample(BUDGETS, 2)
    colour = wanted_colour if crew.chance(0.7) else None
    quantity = draw.choice(QUANTITIES)
    request = crew.phrase(
        "shop.task", thing=f"{colour} {item}" if colour else item, budget=budget, quantity=quantity
    )
    aside = crew.phrase("shop.aside", thing=f"{owned_colour} {owned}", price=owned_price)
    crew.task = " ".join(draw.sample([request, aside], 2))
    best, best_price = offers(shop, item, budget, colour)[0]
    expected = f"{quantity} {best} {item} {best_price * quantity}"

    item_slot = partial(Slot, swapped_entity=[owned], wrong_entity=draw.sample(ITEMS, 1))
    budget_slot = partial(Slot, swapped_value=[owned_price], wrong_value=draw.sample(BUDGETS, 2))
    if crew.chance(0.6):
        plan = crew.say("lead", "shop.plan", item=item_slot(item), budget=budget_slot(budget))
        item, budget = plan["item"], plan["budget"]
    colour_slot = Slot(
        colour, dropped_constraint=[None], swapped_entity=[owned_colour], wrong_entity=draw.sample(COLOURS, 1)
    )
    listing = crew.phrase(
        "shop.listing", **{key: f"{{{key}}}" for key in ("brand", "price", "other", "other_price")}
    )
    asked, (brand, price, other, other_price) = crew.call(
        "worker",
        "search",
        partial(search, shop, listing),
        item=item_slot(item),
        colour=colour_slot if colour else None,
        max_price=budget_slot(budget),
    )
    brand_slot = partial(Slot, swapped_entity=[other], wrong_entity=draw.sample(BRANDS, 1))
    price_slot = partial(Slot, swapped_value=[other_price], misreported_result=crew.similar(price))
    pick = crew.say("reviewer", "shop.pick", brand=brand_slot(brand), price=price_slot(price))
    sum_up, total = crew.call(
        "worker",
        "calc",
        calculator,
        arguments=as_expression,
        left=Slot(pick["price"], swapped_value=[other_price], wrong_value=crew.similar(price)),
        operator="*",
        right=Slot(quantity, wrong_value=draw.sample(QUANTITIES, 2)),
    )
    final = crew.say(
        "lead",
        "shop.final",
        brand=brand_slot(pick["brand"]),
        total=Slot(total, misreported_result=crew.similar(total), stale_value=[pick["price"]]),
    )
    return f"{sum_up['right']} {final['brand']} {asked['item']} {final['total']}", expected
