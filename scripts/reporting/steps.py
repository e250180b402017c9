"""Which programs check the hardware that a machine has."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from .hardware import Gpu, Hardware, Port

SCRIPTS = Path(__file__).resolve().parents[1]
MINUTE = 60

# Others would change what is checked, or make a context listen beyond this machine.
KEPT_SETTINGS = (
    "PEERLANE_NICS",
    "PEERLANE_GID_INDEX",
    "PEERLANE_TRAFFIC_CLASS",
    "PEERLANE_SERVICE_LEVEL",
    "PEERLANE_PKEY_INDEX",
    "PEERLANE_MAX_PEER_CLASS",
    "PEERLANE_SIM_",
)

COPIES = ("Conformance", "*LargeCopy", "ViewProperty", "*RevokeRace", "MessageMatrix")
NO_GPU = "there is no usable GPU"
NO_PAIR = "there are not two usable GPUs"
NO_PORT = "there is no usable RDMA port"


@dataclass(frozen=True)
class Step:
    # A group, and after a slash what it is run on.
    name: str
    command: tuple[str | Path, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    time_limit: float = 10 * MINUTE
    # GoogleTest's results decide. Otherwise the exit status does, and the report has the output.
    has_cases: bool = False
    # Its last line sums it up, with what a mere pass would hide.
    ends_with_tally: bool = False
    subject: str = ""
    # Why it cannot run here.
    obstacle: str | None = None

    def is_among(self, names: Iterable[str]) -> bool:
        return any(name in (self.name, self.name.partition("/")[0]) for name in names)


def environment_for_steps(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name.startswith(KEPT_SETTINGS) or not name.startswith(("PEERLANE_", "GTEST_"))
    }


def seeing(*gpus: Gpu) -> dict[str, str]:
    """The tests use cuda:0 and cuda:1."""
    selectors = ",".join(str(gpu.selector) for gpu in gpus)
    return {"CUDA_VISIBLE_DEVICES": selectors, "PEERLANE_TEST_REQUIRE_GPU": "1"}


def through(port: Port) -> dict[str, str]:
    return {"PEERLANE_TEST_LANE": "rdma", "PEERLANE_NICS": port.selector}


class Planner:
    def __init__(self, build: Path, hardware: Hardware) -> None:
        self._build = build
        self._hardware = hardware
        self._gpus = hardware.usable_gpus
        self._ports = hardware.usable_ports

    def steps(self) -> list[Step]:
        """Those that only rare hardware can run come before the long ones."""
        return [
            replace(self._command("doctor", "doctor --quiet"), ends_with_tally=True),
            self._cases("host", [f"Host/{suite}.*" for suite in COPIES], {}, "local, shm and tcp"),
            *self._each_gpu(),
            *self._each_pair(),
            *self._each_port(),
            *self._gpudirect(),
            *self._benchmarks(),
            *self._suites(),
            Step("two-machines", obstacle="this command contacts no other machine; see docs/hardware.md"),
        ]

    def _each_gpu(self) -> Iterator[Step]:
        if not self._hardware.gpus:
            yield Step("gpu", obstacle=NO_GPU)
        cases = ["Gpu/Conformance.*_gpu_with_*", "Gpu/LargeCopy.*"]
        for gpu in self._hardware.gpus:
            if gpu in self._gpus:
                yield self._cases(f"gpu/{gpu.id}", cases, seeing(gpu), gpu.model)
            else:
                yield Step(f"gpu/{gpu.id}", obstacle="CUDA does not show it to this process")

    def _each_pair(self) -> Iterator[Step]:
        if len(self._gpus) < 2:
            yield Step("pair", obstacle=NO_PAIR)
        for a, b in itertools.combinations(self._gpus, 2):
            relays = [gpu for gpu in self._gpus if gpu not in (a, b)]
            # Every case of a pair that stalls would wait out its own deadline.
            variables = seeing(a, b, *relays) | {"GTEST_FAIL_FAST": "1"}
            link_class = self._hardware.link_class(a.id, b.id)
            yield self._cases(f"pair/{a.id}-{b.id}", ["Gpu/TwoGpu*"], variables, link_class)

    def _each_port(self) -> Iterator[Step]:
        if not self._hardware.ports:
            yield Step("port", obstacle=NO_PORT)
        cases = [f"Host/{suite}.*/rdma_*" for suite in COPIES]
        for port in self._hardware.ports:
            if port in self._ports:
                yield self._cases(f"port/{port.name}", cases, through(port) | {"GTEST_FAIL_FAST": "1"})
            else:
                yield Step(f"port/{port.name}", obstacle=port.obstacle)

    def _gpudirect(self) -> Iterator[Step]:
        if obstacle := self._lack(gpus=1, ports=1):
            yield Step("gpudirect", obstacle=obstacle)
        for gpu, port in self._hardware.neighbours():
            yield self._cases(
                f"gpudirect/{gpu.id}-{port.name}", ["Gpu/GpuDirect.*"], seeing(gpu) | through(port)
            )

    def _benchmarks(self) -> Iterator[Step]:
        bench = "bench --quiet --op both"
        yield self._command("bench/host", f"{bench} --device cpu")
        yield self._command("bench/gpu", f"{bench} --device cuda:0", self._lack(gpus=1))
        yield self._command("bench/pair", f"{bench} --device cuda:0 --far-device cuda:1", self._lack(gpus=2))
        yield self._command("bench/matrix", "bench --quiet --matrix", self._lack(gpus=2))
        yield self._command("bench/rdma", f"{bench} --lane rdma --device cpu", self._lack(ports=1))
        yield self._command(
            "bench/gpu-rdma", f"{bench} --lane rdma --device cuda:0", self._lack(gpus=1, ports=1)
        )

    def _suites(self) -> Iterator[Step]:
        """What depends on the model of a GPU or on the verbs, and not on which one it is."""
        variables = {"PEERLANE_BUILD": str(self._build)} | (seeing(self._gpus[0]) if self._gpus else {})
        for name, script, argument, obstacle in (
            ("suite/gpu", "check-gpu.sh", "suite", self._lack(gpus=1)),
            ("suite/rdma", "check-rdma.sh", "--here", self._lack(ports=1)),
        ):
            command = (SCRIPTS / script, argument)
            yield Step(name, command, variables, time_limit=45 * MINUTE, has_cases=True, obstacle=obstacle)

    def _lack(self, gpus: int = 0, ports: int = 0) -> str | None:
        if len(self._gpus) < gpus:
            return NO_GPU if gpus == 1 else NO_PAIR
        return NO_PORT if len(self._ports) < ports else None

    def _command(self, name: str, arguments: str, obstacle: str | None = None) -> Step:
        return Step(name, (self._build / "cli/peerlane", *arguments.split()), obstacle=obstacle)

    def _cases(self, name: str, patterns: list[str], variables: dict[str, str], subject: str = "") -> Step:
        command = (self._build / "tests/peerlane_tests", f"--gtest_filter={':'.join(patterns)}")
        return Step(name, command, variables, has_cases=True, subject=subject)
