"""Lets vLLM's wheel, whose kernels are for CUDA, run a small model on the CPU.

Importing this selects vLLM's CPU runner that needs no Triton, and gives it its few kernels in plain PyTorch:
causal attention, greedy sampling, and the bookkeeping of a batch. None of them has a part in a transfer.
"""

import torch
from vllm import _cpu_ops
from vllm.platforms import CpuArchEnum
from vllm.platforms.cpu import CpuPlatform

CpuPlatform.get_cpu_architecture = classmethod(lambda _: CpuArchEnum.OTHER)
torch.ops._C.init_cpu_memory_env = lambda nodes: None
torch.ops._C.gelu_new = None  # It is looked up, and never called.

from vllm.distributed.kv_transfer import get_kv_transfer_group  # noqa: E402
from vllm.v1.worker.cpu_worker import CPUWorker  # noqa: E402


class Worker(CPUWorker):
    """Naming this class makes a worker's own process import the module."""

    computed_tokens = 0

    def execute_model(self, scheduled):
        self.computed_tokens += scheduled.total_num_scheduled_tokens
        return super().execute_model(scheduled)

    def take_computed_tokens(self):
        count, self.computed_tokens = self.computed_tokens, 0
        return count

    def zero_cache(self):
        for tensor in get_kv_transfer_group().connector_worker.device_kv_caches.values():
            tensor.zero_()

    def peerlane_stats(self):
        return get_kv_transfer_group().connector_worker.nixl_wrapper.context.stats()


def kernel(function):
    assert hasattr(_cpu_ops, function.__name__)
    setattr(_cpu_ops, function.__name__, function)


def spans(requests, starts):
    """Each request of a batch: its row there, its row in the runner's tables, and its tokens' range."""
    for row, request in enumerate(requests.tolist()):
        yield row, request, int(starts[row]), int(starts[row + 1])


@kernel
def gather_block_table_cpu(table, output, requests, *_):
    output[: len(requests)] = table[requests]


@kernel
def compute_slot_mapping_cpu(table, slots, requests, starts, positions, block_size, _, padding):
    slots.fill_(padding)
    for _, request, start, end in spans(requests, starts):
        at = positions[start:end]
        slots[start:end] = table[request, at // block_size] * block_size + at % block_size


@kernel
def prepare_prefill_inputs_cpu(inputs, _, requests, starts, tokens, prompt_lengths, computed):
    for _, request, start, end in spans(requests, starts):
        if computed[request] < prompt_lengths[request]:
            inputs[start:end] = tokens[request, computed[request] :][: end - start]


@kernel
def prepare_pos_seq_lens_cpu(requests, starts, computed, positions, lengths):
    lengths.zero_()
    for row, request, start, end in spans(requests, starts):
        positions[start:end] = torch.arange(end - start) + computed[request]
        lengths[row] = computed[request] + end - start


@kernel
def combine_sampled_and_draft_tokens_cpu(inputs, requests, sampled, starts, lengths, prompt_lengths, *_):
    for row, request, _, end in spans(requests, starts):
        if lengths[row] > prompt_lengths[request]:
            inputs[end - 1] = sampled[request, 0]
    return starts[1 : len(requests) + 1].long() - 1


@kernel
def post_update_cpu(requests, computed, last, _, sampled, counts, rejected, starts, tokens, totals):
    for row, request, start, end in spans(requests, starts):
        computed[request] += end - start - rejected[row]
        if counts[row]:
            last[request] = tokens[request, totals[request]] = sampled[row, 0]
            totals[request] += 1


@kernel
def gumbel_sample_cpu(logits, *_):
    return logits.argmax(-1)


@kernel
def cpu_attn_get_scheduler_metadata(**_):
    return None


@kernel
def cpu_attn_reshape_and_cache(keys, values, key_cache, value_cache, slots, *_, **__):
    used, block_size = (slots >= 0).nonzero()[:, 0], key_cache.shape[2]
    for cache, new in ((key_cache, keys), (value_cache, values)):
        cache[slots[used] // block_size, :, slots[used] % block_size] = new[used]


@kernel
def cpu_attention_with_kv_cache(
    query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_
):
    for row, length, start, end in spans(seq_lens, query_start_loc):
        blocks = block_table[row, : -(-length // key_cache.shape[2])]
        keys, values = (c[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for c in (key_cache, value_cache))
        visible = torch.ones(end - start, length, dtype=torch.bool).tril(length - (end - start))
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1), keys, values, visible, scale=scale
        ).transpose(0, 1)
