"""`python -m compare` with contenders that go wrong, each in its own way."""

import os
import signal
import time

import torch

from compare.__main__ import main
from compare.contender import Variant
from compare.contenders.peerlane import Peerlane


class Faulty(Peerlane):
    """It copies as peerlane does, and then has its fault."""

    kind = "peer"

    def __init_subclass__(cls):
        cls.name = cls.title = cls.__name__.lower()

    def prepare(self, request):
        move = super().prepare(request)
        return lambda: (move(), self.go_wrong(request))

    def go_wrong(self, request):
        pass

    def flip_a_bit(self, block):
        self.side.tensors[-1][-1, block].view(-1).view(torch.uint8)[-1] ^= 1


class Idle(Faulty):
    def prepare(self, request):
        return lambda: None


class Tiring(Faulty):
    """Only its first transfer moves anything."""

    has_moved = False

    def prepare(self, request):
        move = (lambda: None) if self.has_moved else super().prepare(request)
        self.has_moved = True
        return move


class Flipping(Faulty):
    def go_wrong(self, request):
        self.flip_a_bit(request.destination_blocks[-1])


class Straying(Faulty):
    def go_wrong(self, request):
        self.flip_a_bit(next(block for block in range(1024) if block not in request.destination_blocks))


class Crashing(Faulty):
    def go_wrong(self, request):
        os.kill(os.getpid(), signal.SIGKILL)


class Raising(Faulty):
    def connect(self):
        raise OSError(f"cannot load {__file__}")


class Hanging(Faulty):
    def go_wrong(self, request):
        time.sleep(3600)


class Missing(Faulty):
    module = "a_package_that_nobody_has"


class Cheating(Faulty):
    @classmethod
    def variants(cls, case):
        return [Variant("shared memory", "destination")]


class Uneven(Faulty):
    @classmethod
    def variants(cls, case):
        return [Variant(name, "destination") for name in ("slow", "broken", "fast", "slower")]

    def go_wrong(self, request):
        if self.variant.name == "broken":
            self.flip_a_bit(request.destination_blocks[0])
        time.sleep({"slow": 0.005, "slower": 0.01}.get(self.variant.name, 0) * len(request.source_blocks))


class Crawling(Uneven):
    @classmethod
    def variants(cls, case):
        return [Variant(name, "destination") for name in ("slow", "slower")]


class Interrupting(Faulty):
    def go_wrong(self, request):
        os.kill(os.getppid(), signal.SIGTERM)
        time.sleep(3600)


main([*Faulty.__subclasses__(), Crawling, Peerlane])
