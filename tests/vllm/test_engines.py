"""Whole vLLM engines hand a pretrained model's KV cache over through `peerlane.vllm`. See `run`."""

import time

import pytest

from engines import MODEL, PATIENCE, Engine

pytestmark = pytest.mark.timeout(3 * PATIENCE)

PROMPTS = [
    "The harbour wakes before the town does. Boats come in with the tide, gulls follow the boats, and the "
    "market opens as soon as the first crates are on the quay. By noon the streets smell of salt and diesel, "
    "and the nets are hung out to dry along the sea wall. In the evening the fishermen",
    "To make bread, mix flour, water, salt and yeast, and knead the dough until it is smooth. Leave it in a "
    "warm place until it has doubled, shape it, and let it rise once more. The oven must",
]
NEW_TOKENS = 12
BLOCK_TOKENS = 32
BLOCK_BYTES = 6 * 2 * BLOCK_TOKENS * 768 * 4  # Layers, K and V, tokens, width, and float32.
FOR_DECODE = {"do_remote_decode": True}


@pytest.fixture(scope="module")
def expected():
    """For each prompt: its length, and the tokens that transformers goes on with."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL)
    results = {}
    for prompt in PROMPTS:
        inputs = tokenizer(prompt, return_tensors="pt")
        length = inputs.input_ids.shape[1]
        tokens = model.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)[0, length:]
        results[prompt] = length, tokens.tolist()
    return results


@pytest.fixture(scope="module")
def pulling():
    with Engine("kv_producer") as prefill, Engine("kv_consumer") as decode:
        yield prefill, decode


def assert_decoded_from_the_cache(result, expectation):
    _, tokens = expectation
    assert result.computed == NEW_TOKENS
    assert result.tokens == tokens


def assert_blocks_are_freed(engine):
    deadline = time.monotonic() + PATIENCE
    while engine.blocks_in_use():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def bytes_by_lane(engine):
    """Of each rank."""
    all_stats = engine.on_workers("peerlane_stats")
    return [{lane: tally["bytes"] for lane, tally in s["by_lane"].items()} for s in all_stats]


def cache_bytes(length):
    return -(-length // BLOCK_TOKENS) * BLOCK_BYTES


def test_decode_reads_from_prefill(pulling, expected):
    prefill, decode = pulling
    handed = {prompt: prefill.generate(prompt, 1, FOR_DECODE).params for prompt in PROMPTS}
    assert prefill.blocks_in_use() > 0
    for prompt in reversed(PROMPTS):
        assert_decoded_from_the_cache(decode.generate(prompt, NEW_TOKENS, handed[prompt]), expected[prompt])
    assert_blocks_are_freed(prefill)
    assert bytes_by_lane(decode) == [{"shm": sum(cache_bytes(length) for length, _ in expected.values())}]


def test_a_spoiled_cache_is_noticed(pulling, expected):
    (prefill, decode), prompt = pulling, PROMPTS[0]
    params = prefill.generate(prompt, 1, FOR_DECODE).params
    prefill.on_workers("zero_cache")
    assert decode.generate(prompt, NEW_TOKENS, params).tokens != expected[prompt][1]


def test_two_ranks_each_read_half_the_heads_over_tcp(pulling, expected):
    (prefill, _), prompt = pulling, PROMPTS[0]
    with Engine("kv_consumer", lanes="tcp", ranks=2) as decode:
        params = prefill.generate(prompt, 1, FOR_DECODE).params
        assert_decoded_from_the_cache(decode.generate(prompt, NEW_TOKENS, params), expected[prompt])
        assert bytes_by_lane(decode) == [{"tcp": cache_bytes(expected[prompt][0]) // 2}] * 2
        assert_blocks_are_freed(prefill)


def test_decode_computes_the_prompt_itself_once_prefill_has_died(pulling, expected):
    (prefill, decode), prompt = pulling, PROMPTS[1]
    first, second = (prefill.generate(prompt, 1, FOR_DECODE).params for _ in range(2))
    assert_decoded_from_the_cache(decode.generate(prompt, NEW_TOKENS, first), expected[prompt])
    prefill.kill()
    decode.on_workers("zero_cache")
    result, (length, tokens) = decode.generate(prompt, NEW_TOKENS, second), expected[prompt]
    assert (result.tokens, result.computed) == (tokens, length + NEW_TOKENS - 1)
    assert_blocks_are_freed(decode)


def test_prefill_writes_to_decode(expected):
    prompt, transfer = PROMPTS[0], {"transfer_id": "request-1"}
    with (
        Engine("kv_producer", "NixlPushConnector") as prefill,
        Engine("kv_consumer", "NixlPushConnector") as decode,
    ):
        params = prefill.generate(prompt, 1, FOR_DECODE | transfer).params
        assert_decoded_from_the_cache(
            decode.generate(prompt, NEW_TOKENS, params | transfer), expected[prompt]
        )
        assert_blocks_are_freed(prefill)
        assert bytes_by_lane(prefill) == [{"shm": cache_bytes(expected[prompt][0])}]
