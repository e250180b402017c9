"""Disaggregated inference: one process reads the prompt, and another generates from its KV cache.

    python examples/disaggregated_inference.py [--device cuda:0] [--lane tcp] [--random-weights]

As in a serving engine, each process keeps its KV cache in a pool of blocks, and a request's blocks are
scattered over the pool. The prefill process shares those blocks with a token. The decode process fetches
them into blocks of its own with one copy, and generates. Last, it does the whole job again by itself, and
checks that the KV bytes, the logits and the tokens are the same.

Needs torch and transformers 5.
"""

import argparse
import math
import multiprocessing
import random
import sys
from dataclasses import dataclass
from multiprocessing.connection import Connection

import torch
import transformers

import peerlane

PROMPT = (
    "A lighthouse stood on the last rock of the island, and its keeper climbed the stairs every evening to "
    "light the lamp. One night in November, when the wind had blown for three days and no ship had passed "
    "for a week, he looked out over the water and saw"
)
BLOCK_TOKENS = 16
POOL_BLOCKS = 128


@dataclass
class Handover:
    """All that prefill tells decode. An engine would send it through its scheduler."""

    token: str
    prompt_length: int
    first_output: int


def prefill_process(args: argparse.Namespace, pipe: Connection) -> None:
    model = Model(args)
    prompt = model.encode(args.prompt)
    kv, first_output = model.prefill(prompt)

    layers, _, _, heads, head_size = kv.shape
    pool = make_pool(layers, heads, head_size, kv.dtype, args.device)
    blocks = scattered_blocks(len(prompt))
    write_blocks(pool, blocks, kv)
    if args.spoil_block:
        pool[0][:, blocks[0]] += 1

    with peerlane.Context(lanes=args.lane) as ctx:
        cache = ctx.register_memory(pool)  # The list becomes an axis: [layer, K or V, block, token, head, :].

        # The token opens these blocks and nothing else. On a GPU it takes effect once the writes above
        # have finished, so there is no need to synchronise.
        token = cache[:, :, blocks].share()
        pipe.send(Handover(token, len(prompt), first_output))

        # The fetch needs no call on this side. Its notice arrives after the last byte has landed.
        event = ctx.next_event()
        assert event is not None
        say(f"prefill: blocks {blocks} are free again, after the {event.kind} {event.data!r}")
        ctx.revoke(token)  # From here on no peer touches them, and the next request may have them.


def fetch(args: argparse.Namespace, handover: Handover) -> torch.Tensor:
    """The decode side of the transfer. Returns the request's KV cache."""
    blocks = scattered_blocks(handover.prompt_length)
    with peerlane.Context(lanes=args.lane) as ctx:
        far = ctx.open(handover.token)
        layers, _, _, _, heads, head_size = far.shape
        pool = make_pool(layers, heads, head_size, getattr(torch, far.dtype), args.device)
        cache = ctx.register_memory(pool)

        # Every layer and every block, from their scattered places to ours, as one transfer.
        transfer = ctx.copy(cache[:, :, blocks], far, notice=b"request-1")
        transfer.wait()
        say(f"decode: fetched {transfer.nbytes:,} bytes into blocks {blocks} on lane {transfer.lane}")
    return read_blocks(pool, blocks, handover.prompt_length)


def main() -> int:
    args = parse_arguments()

    # CUDA does not survive a fork, so the second process is spawned.
    spawn = multiprocessing.get_context("spawn")
    receiver, sender = spawn.Pipe(duplex=False)
    prefill = spawn.Process(target=prefill_process, args=(args, sender), daemon=True)
    prefill.start()
    sender.close()

    model = Model(args)
    handover: Handover = receiver.recv()
    kv = fetch(args, handover)
    prefill.join()
    tokens, logits = model.decode(kv, handover.first_output, args.new_tokens)
    print(f"decode: {model.to_text(tokens)!r}")

    expected_kv, expected_tokens, expected_logits = model.generate(model.encode(args.prompt), args.new_tokens)
    checks = {
        "KV bytes": same_bytes(kv, expected_kv),
        "logits": same_bytes(logits, expected_logits),
        "tokens": tokens == expected_tokens,
    }
    for name, same in checks.items():
        print(f"{name}: {'equal to' if same else 'DIFFERENT from'} those of one process")
    return 0 if all(checks.values()) and prefill.exitcode == 0 else 1


# The rest stands in for the engine, and makes no use of peerlane.


def say(line: str) -> None:
    """One write, where `print` makes two, so that the lines of two processes do not mix."""
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


def make_pool(layers: int, heads: int, head_size: int, dtype: torch.dtype, device: str) -> list[torch.Tensor]:
    """An allocation for each layer, full of what earlier requests left behind."""
    shape = (2, POOL_BLOCKS, BLOCK_TOKENS, heads, head_size)
    return [torch.randn(shape, dtype=dtype, device=device) for _ in range(layers)]


def scattered_blocks(tokens: int) -> list[int]:
    if tokens > POOL_BLOCKS * BLOCK_TOKENS:
        sys.exit(f"The prompt has {tokens} tokens, and the pool holds {POOL_BLOCKS * BLOCK_TOKENS}.")
    return random.sample(range(POOL_BLOCKS), math.ceil(tokens / BLOCK_TOKENS))


def write_blocks(pool: list[torch.Tensor], blocks: list[int], kv: torch.Tensor) -> None:
    for layer, layer_kv in zip(pool, kv, strict=True):
        for block, tokens in zip(blocks, layer_kv.split(BLOCK_TOKENS, dim=1), strict=True):
            layer[:, block, : tokens.shape[1]] = tokens


def read_blocks(pool: list[torch.Tensor], blocks: list[int], tokens: int) -> torch.Tensor:
    return torch.stack([layer[:, blocks].flatten(1, 2)[:, :tokens] for layer in pool])


def same_bytes(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(torch.equal(a.contiguous().view(torch.uint8), b.contiguous().view(torch.uint8)))


class Model:
    """Greedy generation. A KV cache passes in and out as one tensor: [layer, K or V, token, head, :]."""

    def __init__(self, args: argparse.Namespace) -> None:
        torch.set_grad_enabled(False)
        transformers.logging.disable_progress_bar()
        if args.random_weights:
            torch.manual_seed(0)  # Both processes need the same weights.
            config = transformers.GPT2Config(
                vocab_size=256, n_embd=256, n_head=4, initializer_range=0.2, bos_token_id=0, eos_token_id=0
            )
            self.network = transformers.GPT2LMHeadModel(config)
            self.tokenizer = None  # Bytes are tokens.
        else:
            self.network = transformers.AutoModelForCausalLM.from_pretrained(args.model)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
        self.network.to(args.device).eval()

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text) if self.tokenizer else text.encode())

    def to_text(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens)) if self.tokenizer else bytes(tokens).hex(" ")

    def prefill(self, prompt: list[int]) -> tuple[torch.Tensor, int]:
        """Returns the prompt's KV cache, and the first token of the output."""
        cache = transformers.DynamicCache()
        logits = self._step(prompt, cache)
        return self._to_tensor(cache), int(logits.argmax())

    def decode(self, kv: torch.Tensor, first_output: int, count: int) -> tuple[list[int], torch.Tensor]:
        """Goes on from what `prefill` returned. Returns the tokens, and the logits of each step."""
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(kv.transpose(2, 3)):
            cache.update(keys[None], values[None], layer)
        return self._continue(cache, first_output, count)

    def generate(self, prompt: list[int], count: int) -> tuple[torch.Tensor, list[int], torch.Tensor]:
        """Both phases on the model's own cache. Returns the prompt's KV cache, the tokens and the logits."""
        cache = transformers.DynamicCache()
        first_output = int(self._step(prompt, cache).argmax())
        return self._to_tensor(cache), *self._continue(cache, first_output, count)

    def _continue(
        self, cache: transformers.Cache, first_output: int, count: int
    ) -> tuple[list[int], torch.Tensor]:
        tokens, logits = [first_output], []
        for _ in range(count):
            logits.append(self._step(tokens[-1:], cache))
            tokens.append(int(logits[-1].argmax()))
        return tokens, torch.stack(logits)

    def _step(self, tokens: list[int], cache: transformers.Cache) -> torch.Tensor:
        inputs = torch.tensor([tokens], device=self.network.device)
        return self.network(inputs, past_key_values=cache, use_cache=True).logits[0, -1]

    @staticmethod
    def _to_tensor(cache: transformers.Cache) -> torch.Tensor:
        return torch.stack([torch.cat([layer.keys, layer.values]) for layer in cache.layers]).transpose(2, 3)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder"
    )
    parser.add_argument("--random-weights", action="store_true", help="a small GPT-2 that needs no download")
    parser.add_argument("--device", default="cuda:0" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--lane", choices=["cuda_ipc", "shm", "tcp"], help="default: the fastest that works")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--new-tokens", type=int, default=20, help="steps of the decode process")
    parser.add_argument("--spoil-block", action="store_true", help="alter one block, to see the check fail")
    args = parser.parse_args()
    if not args.prompt or args.new_tokens < 1:
        parser.error("--prompt must not be empty, and --new-tokens must be at least 1")
    return args


if __name__ == "__main__":
    sys.exit(main())
