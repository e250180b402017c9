"""Where the memory is, and what may carry it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Setting:
    name: str
    title: str
    device: str
    over_tcp: bool

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"


SETTINGS = {
    setting.name: setting
    for setting in (
        Setting("gpu", "GPU to GPU, within one GPU", "cuda:0", over_tcp=False),
        Setting("tcp-gpu", "GPU to GPU over TCP, on loopback and one GPU", "cuda:0", over_tcp=True),
        Setting("host", "Host to host, in ordinary memory", "cpu", over_tcp=False),
        Setting("tcp-host", "Host to host over TCP, on loopback", "cpu", over_tcp=True),
    )
}
