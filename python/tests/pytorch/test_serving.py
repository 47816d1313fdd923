"""The tokenizer's side of the vLLM and SGLang actors."""

import pytest
from chat_models import make_tokenizer, save_model, user

from callboard import testing
from callboard.hf._engine._serving import _Service
from callboard.hf._settings import ModelConfig

TELLS_THE_TIME = "{{ strftime_now('%f') }}{% for it in messages %}{{ it.content }}</s>{% endfor %}"


@pytest.mark.parametrize("method", ["generate", "turn"])
def test_a_prompt_that_tells_the_time_is_kept_as_it_was_sampled_from(tmp_path, method):
    service = _Service(ModelConfig(model=save_model(tmp_path, make_tokenizer(TELLS_THE_TIME))))
    rows = [{"prompt": [user(text)]} for text in "aab"]
    request = {"method": method, "rows": rows, "args": {"max_new_tokens": 1}, "max_tokens": 0}
    sampled = {str(row): {"tokens": [9], "log_probs": [-1]} for row in range(len(rows))}
    with testing.context():
        first = service.sample(**request)
        columns = service.sample(**request, sampled=sampled, rendered=first["rendered"])["columns"]
    assert list(map(list, columns["prompt_tokens"])) == list(map(list, first["contexts"].values()))
