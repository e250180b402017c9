"""Resharding: FSDP trainers hand a pretrained model to an engine with another tensor-parallel size.

    torchrun --nproc-per-node 3 examples/reshard_weights.py [--trainers 2] [--device cuda]

The first ranks take one step of training under FSDP, and publish their shards. Every rank holds a slice of
the engine, whose q, k and v are fused, as are gate and up, and whose output layer is tied to its embedding.
Each pulls just its slice, as one transfer. Last, the engine's logits are checked against the trainers'.

Needs torch and transformers. The model is any Llama whose key-value heads the number of ranks divides.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist
import transformers
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from transformers.initialization import no_init_weights

import peerlane.torch
from peerlane.torch import FarTensor

TEXT = "A far tensor is indexed like a near one."
TOLERANCE = 1e-3  # Ranks add up their parts of a product in another order.


def engine_layout(weights: dict[str, FarTensor], layers: int, rank: int, ranks: int) -> dict[str, FarTensor]:
    """Says what each of this rank's tensors is made of. The rest go by their own names."""

    def part(name: str, dim: int) -> FarTensor:
        return weights[f"{name}_proj.weight"].chunk(ranks, dim)[rank]

    layout = dict(weights)
    for layer in range(layers):
        attention, mlp = f"model.layers.{layer}.self_attn", f"model.layers.{layer}.mlp"
        qkv = [part(f"{attention}.{name}", 0) for name in "qkv"]
        gate_up = [part(f"{mlp}.{name}", 0) for name in ("gate", "up")]
        layout[f"{attention}.qkv_proj.weight"] = peerlane.torch.cat(qkv)
        layout[f"{attention}.o_proj.weight"] = part(f"{attention}.o", 1)
        layout[f"{mlp}.gate_up_proj.weight"] = peerlane.torch.cat(gate_up)
        layout[f"{mlp}.down_proj.weight"] = part(f"{mlp}.down", 1)
    return layout


def main() -> int:
    args = parse_arguments()
    if args.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("gloo")  # Unlike NCCL, it lets ranks share a GPU.
    rank, ranks = dist.get_rank(), dist.get_world_size()
    trainers = dist.new_group(list(range(args.trainers)))
    tokens = transformers.AutoTokenizer.from_pretrained(args.model)(TEXT, return_tensors="pt").input_ids
    tokens = tokens.to(args.device)
    engine = make_engine(args, ranks)

    ctx, peers = peerlane.torch.connect()
    with ctx:
        if rank < args.trainers:
            trained, expected = train(args, trainers, tokens)
            peerlane.torch.publish(ctx, trained.state_dict(), name="weights")

        weights = peerlane.torch.assemble(peer.open("weights") for peer in peers[: args.trainers])
        layout = engine_layout(weights, engine.config.num_hidden_layers, rank, ranks)
        transfer = peerlane.torch.pull(ctx, engine.state_dict(), layout)
        for landed in peerlane.torch.progress(transfer):
            say(f"rank {rank}: {landed:,} of {transfer.nbytes:,} bytes on lane {transfer.lane}")
        dist.barrier()  # Closing a context ends its shares.

    with torch.no_grad():
        logits = engine(tokens).logits
    dist.destroy_process_group()
    if rank != 0:
        return 0
    difference = float((logits - expected).abs().max())
    say(f"logits: {'equal' if difference < TOLERANCE else 'DIFFERENT'}, to within {difference:.1e}")
    return 0 if difference < TOLERANCE else 1


# The rest makes no use of peerlane.


def train(
    args: argparse.Namespace, group: dist.ProcessGroup, tokens: torch.Tensor
) -> tuple[torch.nn.Module, torch.Tensor]:
    """The sharded model after one step, and its logits then."""
    model = transformers.LlamaForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    fully_shard(model, mesh=DeviceMesh.from_group(group, args.device))
    model(tokens, labels=tokens).loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    with torch.no_grad():
        return model, model(tokens).logits


def make_engine(args: argparse.Namespace, ranks: int) -> torch.nn.Module:
    """One rank's slice, all zeros. Phi-3's layers are Llama's with fused weights."""
    settings = transformers.LlamaConfig.from_pretrained(args.model).to_dict()
    for key in ("num_attention_heads", "num_key_value_heads", "intermediate_size"):
        if settings[key] % ranks:
            sys.exit(f"The model's {key} is {settings[key]}, which {ranks} ranks do not divide.")
        settings[key] //= ranks
    with no_init_weights(), torch.device(args.device):
        engine = transformers.Phi3ForCausalLM(transformers.Phi3Config(**settings))
    engine.tie_weights()
    for parameter in engine.requires_grad_(False).parameters():
        parameter.zero_()
    for layer in engine.model.layers:
        for projection in (layer.self_attn.o_proj, layer.mlp.down_proj):
            projection.register_forward_hook(sum_over_ranks)
    return engine.eval()


def sum_over_ranks(module: torch.nn.Module, inputs: object, output: torch.Tensor) -> None:
    dist.all_reduce(output)


def say(line: str) -> None:
    os.write(sys.stdout.fileno(), f"{line}\n".encode())  # One write, so that the ranks' lines do not mix.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--trainers", type=int, default=2, help="how many of the ranks train")
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    args = parser.parse_args()
    if not 1 <= args.trainers <= int(os.environ.get("WORLD_SIZE", 0)):
        parser.error("start this with torchrun, on at least as many ranks as --trainers")
    return args


if __name__ == "__main__":
    sys.exit(main())
