import random
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from forewarn.models.attention import BLOCK, IMPLEMENTATION
from forewarn.models.loading import load_model
from forewarn.models.local import LocalModel
from forewarn.training.policy import with_lora
from forewarn.training.recipe import Lora
from forewarn.training.token_tree import TokenTree, tree_logits


@pytest.mark.parametrize("only", [[], [7, 3]])
def test_a_long_tree_gets_the_logits_and_gradients_of_its_plain_sequences(tiny_model, only):
    draw, tree = random.Random(0), TokenTree()
    trunk = draw.choices(range(900), k=BLOCK + 30)
    sequences = [trunk[:cut] + draw.choices(range(900), k=BLOCK) for cut in (5, 200, 280)]
    ends = [tree.add(ids)[-1] for ids in sequences]
    packed, plain = (load_model(tiny_model, torch.float32) for _ in range(2))
    plain.set_attn_implementation("sdpa")
    expected = torch.stack([plain(torch.tensor([ids])).logits[0, -1] for ids in sequences])
    found, _ = tree_logits(packed, tree.tokens, tree.parents, ends, torch.device("cpu"), only)
    results = []
    for model, logits in ((packed, found), (plain, expected[:, only or slice(None)])):
        logits.square().sum().backward()
        results.append([logits, *(weight.grad for weight in model.parameters())])
    assert len(tree) > 3 * BLOCK
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_an_adapter_on_the_output_layer_counts_towards_a_verdict(tiny_model):
    adapter = LoraConfig(target_modules=["lm_head"], init_lora_weights=False)
    model, ids, only = get_peft_model(load_model(tiny_model, torch.float32), adapter), [5, 6, 7], [7, 3]
    found, _ = tree_logits(model, ids, [-1, 0, 1], [2], torch.device("cpu"), only)
    torch.testing.assert_close(found[0], model(torch.tensor([ids])).logits[0, -1, only])


def test_a_shortened_model_attends_only_from_where_its_last_layer_is_read(tiny_model):
    model, outputs = with_lora(load_model(tiny_model, torch.float32), Lora(depth=1)), []
    model.get_decoder().layers[0].self_attn.o_proj.register_forward_pre_hook(
        lambda _, given: outputs.append(given[0])
    )
    found, _ = tree_logits(model, [5, 6, 7], [-1, 0, 1], [2], torch.device("cpu"))
    assert outputs[0][0].any(-1).tolist() == [False, False, True]
    torch.testing.assert_close(found[0], model(torch.tensor([[5, 6, 7]])).logits[0, -1])


@pytest.mark.parametrize("size", [40, 3 * BLOCK])
def test_bfloat16_attention_on_a_tree_agrees_with_the_fused_kernel(size):
    torch.manual_seed(0)
    query, key, value = (torch.randn(1, heads, size, 8).bfloat16() for heads in (4, 2, 2))
    mask = (torch.rand(1, 1, size, size) < 0.2).tril() | torch.eye(size, dtype=torch.bool)
    attend, layer = AttentionInterface()[IMPLEMENTATION], SimpleNamespace(num_key_value_groups=2)
    found, _ = attend(layer, query, key, value, mask, scaling=0.3)
    expected = scaled_dot_product_attention(query, key, value, mask, scale=0.3, enable_gqa=True)
    torch.testing.assert_close(found, expected.transpose(1, 2), atol=0.05, rtol=0.02)


def test_a_loaded_model_gives_the_logits_of_the_stock_one(tiny_model):
    ids = list(range(20, 60))
    expected = load_model(tiny_model, torch.float32)(torch.tensor([ids])).logits[0, 30:, :5]
    found = LocalModel.load(str(tiny_model)).session().logits(ids, range(30, 40), range(5))
    torch.testing.assert_close(torch.tensor(found), expected)
