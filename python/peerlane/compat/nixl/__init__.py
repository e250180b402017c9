"""The calls of NIXL's Python API that vLLM makes, on peerlane. It needs NumPy, and not NIXL.

from peerlane.compat import nixl
agent = nixl.nixl_agent("decode")
"""

from peerlane.compat.nixl._agent import nixl_agent
from peerlane.compat.nixl._config import nixl_agent_config, nixl_thread_sync_t
from peerlane.compat.nixl._descriptors import nixl_mem_t, nixlRegDList, nixlXferDList
from peerlane.compat.nixl._errors import (
    nixlBackendError,
    nixlCancelledError,
    nixlInvalidParamError,
    nixlMismatchError,
    nixlNotAllowedError,
    nixlNoTelemetryError,
    nixlNotFoundError,
    nixlNotPostedError,
    nixlRemoteDisconnectError,
    nixlRepostActiveError,
)
from peerlane.compat.nixl._handles import nixl_prepped_dlist_handle, nixl_xfer_handle, nixlXferTelemetry

__all__ = [
    "nixlBackendError",
    "nixlCancelledError",
    "nixlInvalidParamError",
    "nixlMismatchError",
    "nixlNoTelemetryError",
    "nixlNotAllowedError",
    "nixlNotFoundError",
    "nixlNotPostedError",
    "nixlRegDList",
    "nixlRemoteDisconnectError",
    "nixlRepostActiveError",
    "nixlXferDList",
    "nixlXferTelemetry",
    "nixl_agent",
    "nixl_agent_config",
    "nixl_mem_t",
    "nixl_prepped_dlist_handle",
    "nixl_thread_sync_t",
    "nixl_xfer_handle",
]
