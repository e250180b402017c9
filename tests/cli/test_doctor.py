import resource

import pytest


def findings(report, check):
    return {finding["subject"]: finding for finding in report["findings"] if finding["check"] == check}


def statuses(report, check):
    return {subject: finding["status"] for subject, finding in findings(report, check).items()}


def doctor(command, arguments="", status=0, **options):
    report = command.json(f"doctor {arguments}", status, **options)
    assert report["passed"] == (status == 0)
    assert all(each["cure"] for each in report["findings"] if each["status"] in ("warning", "failed"))
    return report


def machine(simulated, name, gpus, **variables):
    return simulated.given(PEERLANE_SIM_MACHINE=name, CUDA_VISIBLE_DEVICES=gpus, **variables)


@pytest.fixture
def host(peerlane):
    return peerlane.given(CUDA_VISIBLE_DEVICES="")


def test_without_a_gpu_it_tries_the_other_lanes(host):
    report = doctor(host)
    for lane in ("local", "shm", "tcp", "tls"):
        assert statuses(report, lane) == {"host": "ok"}
    assert statuses(report, "cuda_ipc") == statuses(report, "pair") == {None: "skipped"}
    for check in ("acs", "iommu", "pcie", "nvlink", "memlock", "descriptors", "ptrace", "gpudirect", "rdma"):
        assert findings(report, check)


def test_a_bad_variable_is_refused_before_any_trial(host):
    finished = host.given(PEERLANE_THREADS="abc").run("doctor")
    assert (finished.returncode, finished.stdout) == (2, "")
    assert "PEERLANE_THREADS='abc'" in finished.stderr


def test_low_limits_are_warnings_with_cures(host):
    def lower_limits():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))
        resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512))

    report = doctor(host, preexec_fn=lower_limits)
    assert statuses(report, "memlock") == statuses(report, "descriptors") == {None: "warning"}
    finished = host.run("doctor --strict", preexec_fn=lower_limits)
    assert finished.returncode == 1
    assert "64 KiB" in finished.stdout
    assert "cure: raise nofile" in finished.stdout


def test_a_trial_that_overruns_fails_and_the_rest_go_on(host):
    report = doctor(host, "--timeout 0.0001", status=1)
    assert sum("did not finish" in each["summary"] for each in report["findings"]) > 1
    assert findings(report, "memlock")


def test_a_healthy_node(simulated):
    report = doctor(machine(simulated, "nvswitch", "6,1"))
    assert statuses(report, "cuda_ipc") == {"GPU6": "ok", "GPU1": "ok"}
    assert (
        "NV18, peer access works both ways; route: direct" in findings(report, "pair")["GPU6-GPU1"]["summary"]
    )
    assert statuses(report, "driver")["GPU0"] == "skipped"
    for check in ("nvlink", "nvlink_errors", "pcie"):
        assert {statuses(report, check)[f"GPU{i}"] for i in range(8)} == {"ok"}


def test_a_box_without_peer_access_is_no_fault(simulated):
    pair = findings(doctor(machine(simulated, "no_peer_access", "0,1")), "pair")["GPU0-GPU1"]
    assert pair["status"] == "ok"
    assert "no peer access; route: staged" in pair["summary"]


@pytest.mark.parametrize(("fault", "word"), [("corrupt_writes:1>0", "corrupted"), ("stall:0-1", "stalled")])
def test_a_false_claim_of_peer_access_fails(simulated, fault, word):
    command = machine(simulated, "pcie", "0,1,2", PEERLANE_SIM_FAULTS=fault)
    report = doctor(command, status=1)
    assert statuses(report, "pair") == {"GPU0-GPU1": "failed", "GPU0-GPU2": "ok", "GPU1-GPU2": "ok"}
    assert word in findings(report, "pair")["GPU0-GPU1"]["summary"]


def test_sick_links(simulated):
    command = machine(
        simulated, "nvswitch", "0", PEERLANE_SIM_FAULTS="dead_link:0.3,link_errors:2.5,narrow:1"
    )
    report = doctor(command, status=1)
    for check, sick in [
        ("nvlink", {"GPU0": "failed"}),
        ("nvlink_errors", {"GPU2": "warning"}),
        ("pcie", {"GPU1": "warning"}),
    ]:
        assert {gpu: status for gpu, status in statuses(report, check).items() if status != "ok"} == sick


@pytest.mark.parametrize(
    ("call", "status"),
    [("cuIpcOpenMemHandle_v2", "warning"), ("cuMemCreate:801", "failed")],
)
def test_a_lane_that_the_driver_refuses(simulated, call, status):
    report = doctor(simulated.given(PEERLANE_SIM_FAIL=call), "--strict", status=1)
    found = [each for each in report["findings"] if each["check"] == "cuda_ipc" and each["status"] != "ok"]
    assert [each["status"] for each in found] == [status]
    assert "CUDA_ERROR" in found[0]["summary"]
    assert statuses(report, "tcp") == {"host": "ok", "GPU0": "ok"}
