"""UCX's variables, which NIXL's own copy of UCX reads too."""

from compare.settings import Setting

# The shim names each buffer's registration, so it needs none of UCX's hooks on allocators. Those would be in
# the way of the same hooks of NIXL's copy.
NO_HOOKS = {"UCX_MEM_EVENTS": "no"}


def tcp_segments(size: str) -> dict[str, str]:
    return {"UCX_TCP_TX_SEG_SIZE": size, "UCX_TCP_RX_SEG_SIZE": size}


TUNINGS = {
    "256 KiB segments": tcp_segments("256k"),
    # Gathering short runs into a segment can cost less than handing them to the socket 16 at a time.
    "no zero-copy": {"UCX_ZCOPY_THRESH": "inf", "UCX_RNDV_THRESH": "inf"},
    # Shared memory's segments must be under 64 KiB: with more, UCX 1.22 truncates messages or hangs.
    "8 KiB segments": {"UCX_MM_SEG_SIZE": "8256"},
    # Two copies through shared memory can cost less than a system call for each run.
    "no CMA": {"UCX_TLS": "posix,sysv,self"},
    # Gets and puts take the rendezvous protocols, which stage in large pieces.
    "pipelined": {"UCX_RMA_PPLN_ENABLE": "y"},
}


def ucx_environment(setting: Setting, *tunings: str) -> dict[str, str]:
    variables = {"UCX_NET_DEVICES": "lo", "UCX_VFS_ENABLE": "n", "UCX_WARN_UNUSED_ENV_VARS": "n"}
    if setting.over_tcp:
        transports = "tcp,cuda_copy" if setting.on_gpu else "tcp"
        variables |= {"UCX_TLS": transports, "UCX_TCP_MAX_IOV": "16"} | tcp_segments("1m")
    elif setting.on_gpu:  # Otherwise UCX reads through CUDA IPC only where it finds NVLink.
        variables |= {"UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on"}
    else:
        variables |= {"UCX_TLS": "sm,self", "UCX_MM_SEG_SIZE": "60k"}
    for tuning in tunings:
        variables |= TUNINGS[tuning]
    return variables
