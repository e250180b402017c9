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
            return [
                *(variant(call, THREADS) for call in (TAG, "get", "put")),
                variant(TAG, THREADS, "1 MiB segments"),
                *(variant(call, THREADS, "pipelined") for call in ("get", "put")),
                *(variant(call, 1) for call in (TAG, "get", "put")),
            ]
        if case.setting.on_gpu:
            by_runs = [variant(call, threads) for call in ("get", "put") for threads in (1, GPU_THREADS)]
            return [*by_runs, variant(TAG, 1)]
        return [
            *(variant(call, threads) for threads in (THREADS, 1) for call in (TAG, "get", "put")),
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
