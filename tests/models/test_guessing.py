import pytest
import torch

from forewarn.models.local import LocalModel


@pytest.mark.parametrize("stop_at", [1, 7, 24])
def test_guessing_ahead_gives_the_greedy_answer_in_fewer_passes(tiny_model, stop_at):
    model, passes = LocalModel.load(str(tiny_model)), []
    model.model.register_forward_hook(lambda *_: passes.append(1))

    def check(ids):
        wanted = list(ids)
        with torch.no_grad():
            for _ in range(stop_at):
                wanted.append(int(model.model(torch.tensor([wanted])).logits[0, -1].argmax()))
        passes.clear()
        before = model.usage.generated_tokens
        assert model.session().generate(ids, 24, lambda so_far: len(so_far) == stop_at) == wanted[len(ids) :]
        assert model.usage.generated_tokens - before == stop_at
        return len(passes)

    # The prompt itself suggests 40, 41 and so on, which the model does not say.
    prompt = [20, 21, 40, 41, 42, 43, 20, 21]
    check(prompt)
    assert check(prompt) <= 1 + stop_at // 4
    check([90, 91, 92, 20, 21])
