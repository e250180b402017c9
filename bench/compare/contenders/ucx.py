"""UCX on the blocks where they lie: a get or a put for each run, or one message of all the runs."""

from compare.case import Case, Request
from compare.contender import Move, Variant, variant_name
from compare.contenders.ucx_environment import NO_HOOKS, ucx_environment
from compare.contenders.ucx_link import OnLink
from compare.crew import Crew
from compare.machine import GPU_THREADS, THREADS
from compare.runs import Runs
from compare.side import Role

TAG = "tag with iov"
CALLERS: dict[str, Role | None] = {"get": "destination", "put": "source", TAG: None}


class Ucx(OnLink):
    name = "ucx"
    title = "UCX"

    @classmethod
    def variants(cls, case: Case) -> list[Variant]:
        def variant(call: str, threads: int, *tunings: str) -> Variant:
            environment = ucx_environment(case.setting, *tunings) | NO_HOOKS
            return Variant(variant_name(call, threads, *tunings), CALLERS[call], threads, {}, environment)

        if case.setting.over_tcp:
            # GPU memory is staged run by run whatever the call, so a message is no longer the favourite.
            calls = ("get", TAG, "put") if case.setting.on_gpu else (TAG, "get", "put")
            variants = [variant(call, THREADS) for call in calls]
            variants.insert(1, variant(TAG, THREADS, "no zero-copy"))
            variants += [variant(TAG, THREADS, "256 KiB segments"), variant(TAG, 1, "no zero-copy")]
            variants += [variant(call, THREADS, "pipelined") for call in ("get", "put")]
            return variants + [variant(call, 1) for call in calls]
        if case.setting.on_gpu:
            by_threads = [variant(call, GPU_THREADS) for call in ("put", "get")]
            return [variant("get", 1), *by_threads, variant("put", 1), variant(TAG, 1)]
        return [
            *(variant(call, threads) for call in (TAG, "get", "put") for threads in (THREADS, 1)),
            *(variant(TAG, threads, "8 KiB segments") for threads in (THREADS, 1)),
            variant("put", THREADS, "no CMA"),
        ]

    def connect(self) -> None:
        self.crew = self.teardown.enter_context(Crew(self.variant.threads, self.side.pool.device))
        self.open_link(self.side.tensors)

    def prepare(self, request: Request) -> Move:
        shares = enumerate(Runs.of(request, self.side.pool).shares(self.variant.threads))
        if self.variant.caller:
            return self.crew.together([self.link.access(lane, runs.merged()) for lane, runs in shares])
        return self.crew.together([self.link.carry_runs(lane, runs.merged_near()) for lane, runs in shares])
