"""A get through the public call, with its subscripts and the default options."""

import peerlane
from compare.case import Case, Request
from compare.contender import Contender, Move, Variant


class Peerlane(Contender):
    name = title = "peerlane"
    kind = "peerlane"
    module = "peerlane"
    needs_own_network = False

    @classmethod
    def variants(cls, case: Case) -> list[Variant]:
        options = {"listen": "127.0.0.1", "lanes": "tcp"} if case.setting.over_tcp else {}
        return [Variant("get", "destination", options=options)]

    def connect(self) -> None:
        self.ctx = self.teardown.enter_context(peerlane.Context(**self.variant.options))
        self.near = self.side.pool.register(self.ctx, self.side.tensors)
        if token := self.side.exchange(self.near.share() if self.side.is_source else None):
            self.far = self.ctx.open(token)

    def prepare(self, request: Request) -> Move:
        copy, near, far = self.ctx.copy, self.near, self.far
        written, read = request.destination_blocks, request.source_blocks

        def finish(transfer: peerlane.Transfer) -> None:
            transfer.wait()
            self.transport = transfer.lane

        if isinstance(near, peerlane.Bundle) or not self.side.pool.paged:
            return lambda: finish(copy(near, far))
        heads = near.shape[4]
        return lambda: finish(copy(near[:, :, written], far[:, :, read, :, -heads:]))
