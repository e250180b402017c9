"""`topo` and `route`, on dumps that are written here and on the simulated machines."""

import itertools
import json
import re
from xml.etree import ElementTree

import pytest

SVG = "{http://www.w3.org/2000/svg}"


def matrix(gpus, link, nics=0):
    """What `nvidia-smi topo -m` prints for two NUMA nodes, with NICs beside GPU0, GPU2 and so on."""
    ids = [f"GPU{i}" for i in range(gpus)] + [f"NIC{i}" for i in range(nics)]
    places = [*range(gpus), *range(0, 2 * nics, 2)]

    def cell(a, b):
        if a == b:
            return " X "
        if max(a, b) < gpus and link(a, b):
            return link(a, b)
        if 2 * places[a] // gpus != 2 * places[b] // gpus:
            return "SYS"
        return "PIX" if places[a] // 2 == places[b] // 2 else "NODE"

    lines = ["\t".join(["", *ids, "CPU Affinity", "NUMA Affinity"])]
    for a, name in enumerate(ids):
        affinity = [["0-15", "0"], ["16-31", "1"]][2 * a // gpus] if a < gpus else []
        lines.append("\t".join([name, *(cell(a, b) for b in range(len(ids))), *affinity]))
    return "\n".join(lines) + "\n"


def no_nvlink(a, b):
    return None


def cube(a, b):
    return "NV2" if abs(a - b) == 4 else "NV1" if a // 4 == b // 4 else None


MESH = matrix(8, cube, nics=4)
REFUSED = "\tGPU0\tGPU1\nGPU0\tX\tCNS\nGPU1\tCNS\tX\n"


def picture(peerlane, dump):
    finished = peerlane.run("topo --from - --svg -", input=dump)
    assert finished.returncode == 0, finished.stderr
    return ElementTree.fromstring(finished.stdout)


def texts(svg):
    return [text.text for text in svg.iter(f"{SVG}text")]


def test_json_has_devices_and_links(peerlane):
    machine = peerlane.json("topo --from -", input=MESH)
    assert [gpu["id"] for gpu in machine["gpus"]] == [f"GPU{i}" for i in range(8)]
    assert [nic["id"] for nic in machine["nics"]] == [f"NIC{i}" for i in range(4)]
    links = machine["links"]["GPU0"]
    assert [links[other]["class"] for other in ("GPU1", "GPU4", "GPU5", "NIC0")] == [
        "NV1",
        "NV2",
        "SYS",
        "PIX",
    ]
    assert links["GPU4"]["gb_per_s"] > links["GPU1"]["gb_per_s"] > 0


def test_its_own_json_reads_back(peerlane):
    saved = peerlane.run("topo --from - --json", input=MESH).stdout
    assert peerlane.run("topo --from - --json", input=saved).stdout == saved


def test_the_matrix_marks_its_estimates(peerlane):
    text = peerlane.run("topo --from -", input=MESH).stdout
    rows = [line.split() for line in text.splitlines()]
    assert ["GPU0", "X", "NV1", "NV1", "NV1", "NV2", "SYS", "SYS", "SYS"] in rows
    assert ["NIC0", "PIX", "PIX", "NODE", "NODE", "SYS", "SYS", "SYS", "SYS"] in rows
    assert re.search(r"^GPU0 +X( +~[\d.]+\*?){7}$", text, re.MULTILINE)
    assert "an estimate" in text
    assert "PXB" not in text


def test_a_file_and_standard_input_combine(peerlane, tmp_path):
    (tmp_path / "topo.txt").write_text(matrix(2, no_nvlink))
    text = peerlane.run("topo --from topo.txt -", input=REFUSED, cwd=tmp_path).stdout
    assert "SYS" in text
    assert "chipset not supported" in text
    assert "staged through the host" in text


@pytest.mark.parametrize(
    ("arguments", "status", "hint"),
    [
        ("--from missing.txt", 1, "missing.txt"),
        ("--from .", 1, "directory"),
        ("--from topo.txt -", 2, "standard input"),
        ("--from topo.txt --svg missing/machine.svg", 1, "missing/machine.svg"),
        ("--from topo.txt --svg /dev/full", 1, "No space"),
        ("--from topo.txt --svg ./topo.txt", 2, "overwrite"),
        ("--from - --svg topo.txt", 2, "standard input"),
    ],
)
def test_bad_files_are_explained_and_nothing_is_lost(peerlane, tmp_path, arguments, status, hint):
    (tmp_path / "topo.txt").write_text(MESH)
    finished = peerlane.run(f"topo {arguments}", input="nothing of use\n", cwd=tmp_path)
    assert (finished.returncode, finished.stdout) == (status, "")
    assert hint in finished.stderr
    assert (tmp_path / "topo.txt").read_text() == MESH


def test_this_machine_whatever_it_is(peerlane, tmp_path):
    machine = peerlane.json("topo --svg machine.svg", cwd=tmp_path)
    assert {"gpus", "nics", "links"} <= set(machine)
    assert ElementTree.parse(tmp_path / "machine.svg").getroot().tag == f"{SVG}svg"
    assert "GPU" in peerlane.run("topo").stdout


def test_a_discovered_machine_has_this_process_s_numbers(simulated):
    command = simulated.given(PEERLANE_SIM_MACHINE="nvswitch", CUDA_VISIBLE_DEVICES="5,2")
    text = command.run("topo").stdout
    assert re.findall(r"^(GPU\d) +(cuda:\d)", text, re.MULTILINE) == [("GPU2", "cuda:1"), ("GPU5", "cuda:0")]
    route = command.json("route cuda:0 cuda:1")
    assert (route["kind"], route["hops"], route["steps"][0]["link"]) == ("direct", ["GPU5", "GPU2"], "NV18")


@pytest.mark.parametrize("gpus", [1, 2, 3, 7, 8, 16])
@pytest.mark.parametrize("link", [no_nvlink, cube, lambda a, b: "NV18"])
def test_no_box_of_the_picture_hides_another(peerlane, gpus, link):
    svg = picture(peerlane, matrix(gpus, link, nics=(gpus + 1) // 2))
    drawing = svg.find(f"{SVG}g")
    left, top = map(float, re.findall(r"[\d.]+", drawing.get("transform")))
    shapes = [shape for shape in drawing.iter(f"{SVG}rect") if shape.get("stroke") != "none"]
    assert {f"GPU{i}" for i in range(gpus)} <= {shape.get("id") for shape in shapes}
    boxes = [[float(shape.get(name)) for name in ("x", "y", "width", "height")] for shape in shapes]
    for x, y, width, height in boxes:
        assert 0 < left + x < left + x + width < float(svg.get("width"))
        assert 0 < top + y < top + y + height < float(svg.get("height"))
    for (x, y, w, h), (x2, y2, w2, h2) in itertools.combinations(boxes, 2):
        assert x + w <= x2 or x2 + w2 <= x or y + h <= y2 or y2 + h2 <= y


def test_the_picture_of_a_mesh_has_each_link_and_switch(peerlane):
    svg = picture(peerlane, MESH)
    assert sum("A" in path.get("d") for path in svg.iter(f"{SVG}path")) == 16
    assert texts(svg).count("PCIe switch") == 4
    assert {"NUMA node 0", "NUMA node 1", "NIC3"} <= set(texts(svg))
    assert "NVSwitch" not in texts(svg)


def test_the_picture_of_an_nvswitch_node_has_no_mesh(peerlane):
    svg = picture(peerlane, matrix(8, lambda a, b: "NV18"))
    assert not any("A" in path.get("d") for path in svg.iter(f"{SVG}path"))
    assert (texts(svg).count("NVSwitch"), texts(svg).count("NV18")) == (1, 8)


def test_a_name_is_text_in_the_picture(peerlane):
    dump = "GPU 0: A<b>&c (UUID: GPU-00000000-0000-0000-0000-000000000001)\n\t Link 0: 25 GB/s\n"
    assert any(text.endswith("A<b>&c") for text in texts(picture(peerlane, dump)))


HOSTILE = '"><script>&amp;]]>\x1b]0;title\x07\x1b[2J\x9b\u202e\n\x00'


def hostile_json():
    gpus = [
        {"id": f"{number}{HOSTILE}", **dict.fromkeys(("name", "bus_id", "uuid", "cpus"), HOSTILE)}
        for number in range(2)
    ]
    link = {"class": "PIX", "read_fault": HOSTILE}
    machine = {
        "format": "peerlane-topology",
        "version": 1,
        "discovered": True,
        "gpus": [{**gpu, "cuda_index": number} for number, gpu in enumerate(gpus)],
        "nics": [dict.fromkeys(("id", "name", "bus_id", "interface"), HOSTILE)],
        "notes": [HOSTILE],
        "links": {gpus[0]["id"]: {gpus[1]["id"]: link}},
    }
    return json.dumps(machine).encode()


HOSTILE_XML = (
    b'<system><cpu numaid="0"><pci busid="0:1:0.0" class="0x03"/><pci busid="0:2:0.0" class="0x03"/>'
    b'<nic><net name="&lt;script>&#27;[2J\xff\xc2\x9b" speed="1"/></nic></cpu></system>'
)


def is_printable(text):
    return text.replace("\n", "").isprintable()


@pytest.mark.parametrize("dump", [hostile_json(), HOSTILE_XML], ids=["json", "xml"])
def test_a_dump_s_text_stays_text(peerlane, tmp_path, dump):
    (tmp_path / "dump").write_bytes(dump)

    def output(arguments):
        finished = peerlane.run(f"{arguments} --from dump", cwd=tmp_path)
        assert finished.returncode == 0, finished.stderr
        assert is_printable(finished.stdout)
        return finished.stdout

    assert "<script>" in output("topo")
    assert "<script>" in json.loads(output("topo --json"))["nics"][0]["name"]
    output("route cuda:0 cuda:1")
    assert all(map(is_printable, json.loads(output("route cuda:0 cuda:1 --json"))["reasons"]))
    svg = ElementTree.fromstring(output("topo --svg -"))
    assert any("<script>" in text for text in texts(svg))
    assert not any(element.tag.endswith("script") for element in svg.iter())


def test_an_error_keeps_a_file_s_letters_and_not_its_escapes(peerlane, tmp_path):
    finished = peerlane.run("topo --from donn\xe9es\x1b[2J\x9b\udcff", cwd=tmp_path)
    assert "donn\xe9es?[2J???" in finished.stderr


@pytest.mark.parametrize(
    ("arguments", "kind", "hops"),
    [
        ("GPU0 GPU4", "direct", ["GPU0", "GPU4"]),
        ("0 5 --size 1GiB --relays 4", "relay", ["GPU0", "GPU4", "GPU5"]),
        ("0 5 --max-peer-class NVLink --relays none", "staged", ["GPU0", "host", "GPU5"]),
        ("0 4 --max-peer-class none", "staged", ["GPU0", "host", "GPU4"]),
        ("0 4 --size 1KiB --min-peer-size 2KiB", "staged", ["GPU0", "host", "GPU4"]),
    ],
)
def test_routes(peerlane, arguments, kind, hops):
    dump = matrix(8, cube)
    route = peerlane.json(f"route {arguments} --from -", input=dump)
    assert (route["kind"], route["hops"], route["estimate"]) == (kind, hops, True)
    assert route["seconds"] >= route["bytes"] / route["gb_per_s"] / 1e9
    assert kind == "direct" or route["reasons"]

    text = " ".join(peerlane.run(f"route {arguments} --from -", input=dump).stdout.split())
    assert text.startswith(f"{kind}: {' -> '.join(hops)}")
    assert all(reason in text for reason in route["reasons"])


def test_a_route_takes_flags_before_variables(peerlane):
    command = peerlane.given(PEERLANE_PEER_MODE="read")
    assert command.json("route 0 1 --from -", input=MESH)["steps"][0]["mover"] == "GPU1"
    assert command.json("route 0 1 --peer-mode write --from -", input=MESH)["steps"][0]["mover"] == "GPU0"
    assert command.json("route 0 5 --no-prefer-nvlink --from -", input=MESH)["kind"] != "relay"


def test_the_gpus_may_follow_the_files(peerlane):
    assert peerlane.json("route --from - GPU4 GPU0", input=MESH)["hops"] == ["GPU4", "GPU0"]


def test_a_route_to_no_gpu_is_explained(peerlane):
    finished = peerlane.run("route GPU0 GPU9 --from -", input=MESH)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert "GPU9" in finished.stderr


@pytest.mark.parametrize(("size", "nbytes"), [("1.5GiB", 3 * 2**29), ("0.1MB", 100_000), ("2kB", 2000)])
def test_a_size_may_have_a_fraction(peerlane, size, nbytes):
    assert peerlane.json(f"route 0 1 --size {size} --from -", input=MESH)["bytes"] == nbytes


def test_a_hidden_gpu_does_not_relay(simulated):
    mesh = simulated.given(PEERLANE_SIM_MACHINE="cube_mesh")
    route = mesh.given(CUDA_VISIBLE_DEVICES="5,0").json("route cuda:0 cuda:1")
    assert route["kind"] == "staged"
    assert any("not visible" in reason for reason in route["reasons"])
    route = mesh.given(CUDA_VISIBLE_DEVICES="5,0,4").json("route cuda:0 cuda:1")
    assert route["hops"] == ["GPU5", "GPU4", "GPU0"]


def test_a_dead_link_of_this_machine_is_not_blamed_on_a_dump(simulated):
    machine = simulated.given(PEERLANE_SIM_MACHINE="bridged", PEERLANE_SIM_FAULTS="dead_link:0.3").json(
        "topo"
    )
    active = sum(link["active"] for link in machine["gpus"][0]["nvlinks"])
    assert machine["links"]["GPU1"]["GPU0"]["class"] == f"NV{active}"
    assert not any("dump" in note for note in machine["notes"])
