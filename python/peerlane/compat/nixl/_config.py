"""An agent's settings."""

from collections.abc import Sequence
from enum import Enum

BACKEND = "UCX"  # The one that peerlane stands in for, and that engines ask for by name.


class nixl_thread_sync_t(Enum):
    NIXL_THREAD_SYNC_NONE = 0
    NIXL_THREAD_SYNC_STRICT = 1
    NIXL_THREAD_SYNC_RW = 2
    NIXL_THREAD_SYNC_DEFAULT = 0


class nixl_agent_config:
    """Only `backends` and `capture_telemetry` matter: an agent always makes progress, and is thread-safe."""

    def __init__(
        self,
        enable_prog_thread: bool = True,
        enable_listen_thread: bool = False,
        listen_port: int = 8888,
        capture_telemetry: bool = False,
        num_threads: int = 0,
        backends: Sequence[str] = (BACKEND,),
        sync_mode: nixl_thread_sync_t | None = None,
    ) -> None:
        if not isinstance(sync_mode, nixl_thread_sync_t | None):
            raise TypeError(f"sync_mode must be a nixl_thread_sync_t or None, not {sync_mode!r}")
        self.enable_pthread = enable_prog_thread
        self.enable_listen = enable_listen_thread
        self.port = listen_port
        self.capture_telemetry = capture_telemetry
        self.num_threads = num_threads
        self.backends = list(backends)
        self.sync_mode = sync_mode
