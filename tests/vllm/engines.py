"""A vLLM engine in a process of its own, with peerlane's connector chosen by configuration alone."""

import multiprocessing
import os
import socket
import uuid
from typing import NamedTuple

MODEL = "distilbert/distilgpt2"
PATIENCE = 600  # Seconds. Importing vLLM takes many.

ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "TORCH_COMPILE_DISABLE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}


class Result(NamedTuple):
    tokens: list[int]
    computed: int  # The tokens that went through this engine's model.
    params: dict | None


class Engine:
    def __init__(self, role, connector="NixlConnector", lanes=None, ranks=1):
        transfer = {
            "kv_connector": connector,
            "kv_connector_module_path": "peerlane.vllm",
            "kv_role": role,
            "kv_load_failure_policy": "recompute",
            "kv_connector_extra_config": {
                "peerlane": {"listen": "127.0.0.1", "lanes": lanes},
                "kv_lease_duration": 4 * PATIENCE,  # So that only a notification frees blocks.
            },
        }
        spawn = multiprocessing.get_context("spawn")
        self._pipe, far_end = spawn.Pipe()
        self._process = spawn.Process(target=_serve, args=(far_end, transfer, ranks))
        self._process.start()
        far_end.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pipe.close()
        self._process.join(60)
        self.kill()

    def kill(self):
        self._process.kill()
        self._process.join()

    def generate(self, prompt, tokens, params):
        return self._ask("generate", prompt, tokens, params)

    def on_workers(self, method):
        return self._ask("on_workers", method)

    def blocks_in_use(self):
        return self._ask("blocks_in_use")

    def _ask(self, *request):
        self._pipe.send(request)
        assert self._pipe.poll(PATIENCE), "the engine does not answer"
        return self._pipe.recv()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _serve(pipe, transfer, ranks):
    os.environ.update(ENVIRONMENT, VLLM_NIXL_SIDE_CHANNEL_PORT=str(_free_port()))
    import plain_kernels  # noqa: F401, I001 - it must come before vLLM's worker
    from vllm import LLM, SamplingParams

    engine = LLM(
        MODEL,
        kv_transfer_config=transfer,
        tensor_parallel_size=ranks,
        worker_cls="plain_kernels.Worker",
        dtype="float32",
        enforce_eager=True,
        compilation_config={"custom_ops": ["none"]},
        kernel_config={"enable_jit_warmup": False},
        enable_prefix_caching=False,
        block_size=32,
        max_model_len=512,
        max_num_seqs=4,
        kv_cache_memory_bytes=64 << 20,
    ).llm_engine
    pool = engine.engine_core.engine_core.scheduler.kv_cache_manager.block_pool
    free_when_idle = pool.get_num_free_blocks()

    while True:
        for output in engine.step():
            if output.finished:
                tokens = list(output.outputs[0].token_ids)
                computed = engine.collective_rpc("take_computed_tokens")[0]
                pipe.send(Result(tokens, computed, output.kv_transfer_params))
        if not pipe.poll(0.01):
            continue
        try:
            request = pipe.recv()
        except EOFError:
            return engine.engine_core.shutdown()
        match request:
            case "generate", prompt, tokens, params:
                extra = {"kv_transfer_params": params}
                sampling = SamplingParams(temperature=0, max_tokens=tokens, ignore_eos=True, extra_args=extra)
                engine.add_request(uuid.uuid4().hex, prompt, sampling)
            case "on_workers", method:
                pipe.send(engine.collective_rpc(method))
            case ("blocks_in_use",):
                pipe.send(free_when_idle - pool.get_num_free_blocks())
