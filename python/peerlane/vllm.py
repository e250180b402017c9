"""vLLM's NIXL connectors, with peerlane underneath. vLLM loads them by its configuration:

    {"kv_connector": "NixlConnector", "kv_connector_module_path": "peerlane.vllm", "kv_role": "kv_producer"}

They keep vLLM's names, because vLLM adjusts other settings by the connector's name. Options for
`peerlane.Context` go under "peerlane" in `kv_connector_extra_config`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.nixl import base_worker, connector

from peerlane.compat import nixl

__all__ = ["NixlConnector", "NixlPullConnector", "NixlPushConnector"]


@contextmanager
def _peerlane_as_nixl(vllm_config: Any) -> Iterator[None]:
    """A worker takes its agent's class from its module as it is made, and keeps it. Others still get NIXL."""
    options = vllm_config.kv_transfer_config.get_from_extra_config("peerlane", {})
    ours = {
        "NixlWrapper": partial(nixl.nixl_agent, options=options),
        "nixl_agent_config": nixl.nixl_agent_config,
        "nixl_thread_sync_t": nixl.nixl_thread_sync_t,
        "check_nixl_version": lambda least: None,  # That of an installed NIXL is of no concern.
    }
    names = vars(base_worker)
    if missing := sorted(ours.keys() - names.keys()):
        raise RuntimeError(f"peerlane.vllm is written for vLLM 0.36; this one's NIXL worker lacks {missing}")
    theirs = {name: names[name] for name in ours}
    names.update(ours)
    try:
        yield
    finally:
        names.update(theirs)


class NixlPullConnector(connector.NixlPullConnector):  # type: ignore[misc]
    """Decode reads from prefill."""

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        # vLLM looks at this only for its own NixlConnector.
        if (mode := vllm_config.kv_transfer_config.get_from_extra_config("transfer_mode", "pull")) != "pull":
            raise ValueError(f"transfer_mode is {mode!r}; to push, set kv_connector to 'NixlPushConnector'")
        with _peerlane_as_nixl(vllm_config):
            super().__init__(vllm_config, role, kv_cache_config)


class NixlPushConnector(connector.NixlPushConnector):  # type: ignore[misc]
    """Prefill writes to decode."""

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        with _peerlane_as_nixl(vllm_config):
            super().__init__(vllm_config, role, kv_cache_config)


NixlConnector = NixlPullConnector
