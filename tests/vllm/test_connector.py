"""What `peerlane.vllm` does as vLLM loads it."""

from types import SimpleNamespace

import pytest

from engines import ENVIRONMENT


@pytest.fixture
def load(monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    from vllm.config import KVTransferConfig
    from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory

    def load(**extra):
        config = KVTransferConfig(
            kv_connector="NixlConnector",
            kv_connector_module_path="peerlane.vllm",
            kv_role="kv_producer",
            kv_connector_extra_config=extra,
        )
        return KVConnectorFactory.get_connector_class(config), SimpleNamespace(kv_transfer_config=config)

    return load


def test_a_transfer_mode_that_vllm_would_ignore_is_refused(load):
    connector, config = load(transfer_mode="push")
    with pytest.raises(ValueError, match="NixlPushConnector"):
        connector(config, None, None)


def test_vllms_own_connector_keeps_nixl_even_after_a_failure(load):
    connector, config = load()
    from vllm.distributed.kv_transfer.kv_connector.v1.nixl import base_worker

    before = dict(vars(base_worker))
    with pytest.raises(AttributeError, match="SimpleNamespace"):
        connector(config, None, None)
    assert vars(base_worker) == before
