"""A Qwen2 with random weights and a home-made tokenizer, for checks that download nothing."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, Qwen2Config, Qwen2Tokenizer

from forewarn.labelling.simulate import practice_tasks, simulate
from forewarn.scorers.language import stream, think

SHAPES: dict[str, dict[str, int]] = {
    "tiny": {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    },
    # The smallest attention heads that vLLM has kernels for.
    "servable": {
        "hidden_size": 128,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
    },
    "7b": {
        "hidden_size": 3584,
        "intermediate_size": 18944,
        "num_hidden_layers": 28,
        "num_attention_heads": 28,
        "num_key_value_heads": 4,
        "vocab_size": 152064,
    },
}
_CHAT_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def _tokenizer(words: Sequence[str]) -> Any:
    runs = simulate(practice_tasks(seed=0), 40)
    texts = [text for run in runs for text in (run.task, *(step.as_text() for step in run.steps))]
    prompts = [stream.INSTRUCTION, think.INSTRUCTION, stream.CONTINUE_WORD, stream.ALARM_WORD]
    texts += [*prompts, *words] * 20
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    learner.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=1000, initial_alphabet=alphabet, show_progress=False)
    )
    learned = json.loads(learner.to_str())["model"]
    tokenizer = Qwen2Tokenizer(
        vocab=learned["vocab"], merges=[tuple(merge) for merge in learned["merges"]], eos_token="<|im_end|>"
    )
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>"]})
    # Qwen has reserved tokens that are not marked special, and this is one.
    tokenizer.add_tokens(["<tool_call>"])
    tokenizer.chat_template = _CHAT_TEMPLATE
    return tokenizer


def save_random_model(folder: Path, shape: str = "tiny", words: Sequence[str] = ()) -> Path:
    """`words` become single tokens, as the auditor's verdicts do."""
    tokenizer = _tokenizer(words)
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 32768} | SHAPES[shape]
    config = Qwen2Config(**sizes, eos_token_id=tokenizer.eos_token_id, pad_token_id=tokenizer.pad_token_id)
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16 if shape == "7b" else torch.float32
        )
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
