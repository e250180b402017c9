"""`connect` and sharded state dicts, under torchrun."""

import os
import re
from pathlib import Path

import pytest

from isolation import PYTEST, run_isolated, torchrun, torchrun_on_two_machines
from support import REPOSITORY

pytest.importorskip("torch")


def test_four_ranks_on_two_machines():
    output = run_isolated(torchrun_on_two_machines(2, *PYTEST, Path(__file__).with_name("torchrun_cases.py")))
    assert output.count(" passed") == 4


@pytest.fixture
def model(tmp_path):
    transformers = pytest.importorskip("transformers")
    if not os.environ.get("PEERLANE_TEST_RANDOM_WEIGHTS"):
        return pytest.importorskip("huggingface_hub").snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
        )
    tokenizers = pytest.importorskip("tokenizers")
    letters = tokenizers.models.BPE({chr(code): code for code in range(128)}, merges=[])
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(letters)).save_pretrained(
        tmp_path
    )
    sizes = {"hidden_size": 96, "intermediate_size": 192, "num_attention_heads": 6, "num_key_value_heads": 3}
    settings = transformers.LlamaConfig(
        vocab_size=128, num_hidden_layers=2, tie_word_embeddings=True, **sizes
    )
    transformers.LlamaForCausalLM(settings).save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("device", "lane"), [("cpu", "shm"), pytest.param("cuda", "cuda_ipc", marks=pytest.mark.gpu)]
)
def test_a_pretrained_model_keeps_its_logits_from_two_trainers_to_three_ranks(model, device, lane):
    example = REPOSITORY / "examples/reshard_weights.py"
    output = run_isolated(torchrun(3, example, "--model", model, "--device", device))
    assert re.search(rf"rank 2: ([\d,]+) of \1 bytes on lane {lane}\n", output)
    assert "logits: equal" in output
