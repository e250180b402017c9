"""What a release has promised stays: each line in this folder's records must still be true.

PEERLANE_RECORD_SURFACE=1, as `make surface` sets it, adds what is new. Nothing removes a line.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

import listings
import peerlane

HERE = Path(__file__).parent
BUILD = Path(os.environ.get("PEERLANE_BUILD", listings.ROOT / "build" / "dev"))
COMMAND = str(BUILD / "cli" / "peerlane")
SAVED = HERE / "topology_1.json"

ON_HOST = {
    "topo": f"topo --from {SAVED.name}",
    "topo-network": "topo",
    "route": f"route GPU0 GPU1 --from {SAVED.name}",
    "doctor": "doctor",
    "bench": "bench kv-short --device cpu --max-memory 200MiB --repeat 2",
    "bench-rdma": "bench contiguous --size 1MiB --device cpu --lane rdma --repeat 2",
    "latency": "latency --repeat 10",
    "nccl-env": "nccl-env",
}
ON_GPUS = {
    "bench-gpu": "bench contiguous --size 1MiB --device cuda:0 --repeat 2",
    "bench-matrix": "bench --matrix --size 1MiB --repeat 1",
    "latency-gpu": "latency --device cuda:0 --repeat 2",
}


def check(record, lines, prefix=""):
    path = HERE / record
    everything = set(path.read_text().splitlines())
    promised, today = {line for line in everything if line.startswith(prefix)}, set(lines)
    assert sorted(promised - today) == [], f"{record}: a release has promised these, and they are gone"
    if os.environ.get("PEERLANE_RECORD_SURFACE"):
        path.write_text("".join(f"{line}\n" for line in sorted(everything | today)))
    else:
        assert promised
        # What JSON holds beyond the record depends on the machine.
        if not prefix:
            assert sorted(today - promised) == [], (
                f"{record} lacks these; if they are meant, run `make surface`"
            )


def test_exported_symbols():
    check("symbols.txt", listings.symbols(BUILD / "src" / "libpeerlane.so"))


def test_python_api():
    check("python.txt", listings.python_api())


def test_environment_variables():
    check("variables.txt", listings.variables())


def test_flags():
    check("flags.txt", listings.flags(COMMAND))


@pytest.mark.parametrize("name", [*ON_HOST, *ON_GPUS])
def test_json(name):
    if name in ON_GPUS and not (BUILD / "sim" / "libcuda.so.1").exists():
        pytest.skip("the simulated driver is built only with nvcc")
    environment = {
        "LD_LIBRARY_PATH": f"{BUILD}/sim:{BUILD}/sim-verbs",
        "PEERLANE_SIM_MACHINE": "no_peer_access" if name == "bench-matrix" else "single",
        # A dead port gives the doctor something to cure.
        "PEERLANE_SIM_NICS": "sim0,sim1:down",
    }
    arguments = [COMMAND, *(ON_HOST | ON_GPUS)[name].split(), "--json"]
    printed = subprocess.run(arguments, cwd=HERE, env=environment, stdout=subprocess.PIPE, timeout=120).stdout
    document = json.loads(printed)
    if name == "topo-network":  # The rest depends on the machine.
        loopback = [each for each in document["network"]["interfaces"] if each["name"] == "lo"]
        document = {"network": document["network"] | {"interfaces": loopback}}
    check("json.txt", listings.json_shape(name, document), prefix=f"{name} ")


def test_a_topology_that_was_saved_in_version_1_opens_whole():
    stored = dict(listings.leaves(json.loads(SAVED.read_text())))
    opened = dict(listings.leaves(json.loads(peerlane.Topology.load(SAVED).to_json())))
    # A link's speed and its source are worked out anew, and an estimate may get better.
    derived = ("gb_per_s", "estimate", "source", "basis")
    facts = [path for path in stored if not (path.startswith(".links") and path.endswith(derived))]
    assert {path: opened.get(path) for path in facts} == {path: stored[path] for path in facts}


def test_the_package_has_no_public_name_by_accident():
    submodules = {"compat", "ray", "torch", "vllm"}
    assert {name for name in vars(peerlane) if not name.startswith("_")} - submodules <= set(peerlane.__all__)
