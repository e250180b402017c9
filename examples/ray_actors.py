"""Ray: a learner's weights pass to a player by peerlane, and never enter Ray's object store.

    python examples/ray_actors.py [--device cuda]

Needs torch and ray.
"""

import argparse
import sys

import ray
import torch

import peerlane.ray

peerlane.ray.register()


class Policy:
    def __init__(self, device: str, seed: int) -> None:
        torch.manual_seed(seed)
        self.model = torch.nn.Linear(1024, 1024, device=device)

    @ray.method(tensor_transport="peerlane")  # type: ignore[untyped-decorator]
    def weights(self) -> dict[str, torch.Tensor]:
        return dict(self.model.state_dict())

    def load(self, weights: dict[str, torch.Tensor]) -> dict[str, int]:
        """Returns the bytes that each lane has brought here."""
        self.model.load_state_dict(weights)
        return {lane: tally["bytes"] for lane, tally in peerlane.ray.context().stats()["by_lane"].items()}

    def act(self) -> int:
        return int(self.model(torch.ones_like(self.model.bias)).argmax())


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    device = parser.parse_args().device

    ray.init(address="local", num_cpus=2, include_dashboard=False)
    actor = ray.remote(num_gpus=0.5 if device == "cuda" else 0)(Policy)
    learner, player = actor.remote(device, seed=0), actor.remote(device, seed=1)
    wanted, before = ray.get([learner.act.remote(), player.act.remote()])
    print("bytes by lane:", ray.get(player.load.remote(learner.weights.remote())))
    after = ray.get(player.act.remote())
    print(f"the learner plays {wanted}; the player played {before}, and now plays {after}")
    return 0 if before != after == wanted else 1


if __name__ == "__main__":
    sys.exit(main())
