"""The GPUs and RDMA ports, as `peerlane topo --json` lists them."""

import json
from dataclasses import dataclass, field
from typing import Any

NEAREST_FIRST = ("PIX", "PXB", "PHB", "NODE", "SYS")


@dataclass(frozen=True)
class Gpu:
    id: str
    model: str
    # What names it in CUDA_VISIBLE_DEVICES. None if this process cannot use it.
    selector: str | None


@dataclass(frozen=True)
class Port:
    name: str
    # Why it cannot be used.
    obstacle: str | None

    @property
    def device(self) -> str:
        return self.name.partition(":")[0]

    @property
    def selector(self) -> str:
        """In PEERLANE_NICS, a name without a number stands for all the device's ports."""
        return self.name if ":" in self.name else f"{self.name}:1"


@dataclass(frozen=True)
class Hardware:
    gpus: list[Gpu] = field(default_factory=list)
    ports: list[Port] = field(default_factory=list)
    # What `peerlane topo --from` reads, without the addresses and the serial numbers.
    topology: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def parse(output: str, visible_devices: str | None) -> "Hardware":
        """Raises ValueError unless the output holds the JSON. Warnings may surround it."""
        start = 0 if output.startswith("{") else output.index("\n{") + 1
        topology, _ = json.JSONDecoder().raw_decode(output, start)
        ports = [Port(port["name"], port["obstacle"]) for port in topology.pop("network")["rdma_ports"]]
        gpus = []
        for gpu in topology.get("gpus", []):
            gpu.pop("uuid", None)
            gpu.pop("nvlink_domain", None)
            gpus.append(
                Gpu(gpu["id"], gpu.get("name", ""), selector_of(gpu.get("cuda_index"), visible_devices))
            )
        return Hardware(gpus, ports, topology)

    @property
    def usable_gpus(self) -> list[Gpu]:
        return [gpu for gpu in self.gpus if gpu.selector is not None]

    @property
    def usable_ports(self) -> list[Port]:
        return [port for port in self.ports if port.obstacle is None]

    def link_class(self, src: str, dst: str) -> str:
        return str(self.topology.get("links", {}).get(src, {}).get(dst, {}).get("class", "unknown"))

    def distance(self, gpu: Gpu, port: Port) -> int:
        nic = next((nic["id"] for nic in self.topology.get("nics", []) if nic.get("name") == port.device), "")
        link_class = self.link_class(gpu.id, nic)
        return NEAREST_FIRST.index(link_class) if link_class in NEAREST_FIRST else len(NEAREST_FIRST)

    def neighbours(self) -> list[tuple[Gpu, Port]]:
        """Each usable GPU with its nearest port, and each port that is left with its nearest GPU."""
        gpus, ports = self.usable_gpus, self.usable_ports
        pairs: list[tuple[Gpu, Port]] = []
        if not gpus or not ports:
            return pairs

        def uses(device: Gpu | Port) -> int:
            return sum(device in pair for pair in pairs)

        for gpu in gpus:
            pairs.append((gpu, min(ports, key=lambda port: (self.distance(gpu, port), uses(port)))))
        for port in ports:
            if not uses(port):
                pairs.append((min(gpus, key=lambda gpu: (self.distance(gpu, port), uses(gpu))), port))
        return pairs


def selector_of(cuda_index: int | None, visible_devices: str | None) -> str | None:
    if cuda_index is None:
        return None
    return visible_devices.split(",")[cuda_index].strip() if visible_devices else str(cuda_index)
