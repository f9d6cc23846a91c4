import random

import torch

from forewarn.models.attention import BLOCK
from forewarn.models.loading import load_model
from forewarn.training.token_tree import TokenTree, tree_logits


def test_a_long_tree_gets_the_logits_and_gradients_of_plain_attention(tiny_model):
    draw, tree = random.Random(0), TokenTree()
    trunk = draw.choices(range(900), k=BLOCK + 30)
    ends = [tree.add(trunk[:cut] + draw.choices(range(900), k=BLOCK))[-1] for cut in (5, 200, 280)]
    results = []
    for plain in (False, True):
        model = load_model(tiny_model, torch.float32)
        if plain:
            model.set_attn_implementation("sdpa")
        logits, _ = tree_logits(model, tree.tokens, tree.parents, ends, torch.device("cpu"))
        logits.square().sum().backward()
        results.append((logits, model.model.layers[0].self_attn.k_proj.weight.grad))
    assert len(tree) > 3 * BLOCK
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)
