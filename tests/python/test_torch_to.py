"""`peerlane.torch.to` against PyTorch's own."""

import copy
import gc
import logging
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import REPOSITORY, run_python

torch = pytest.importorskip("torch")

from peerlane.torch import to  # noqa: E402

nn = torch.nn


# To PyTorch, "cpu:0" is another device than "cpu", so moves are real without a GPU too.
@pytest.fixture(
    params=[
        ("cpu", "cpu:0"),
        pytest.param(("cpu", "cuda"), marks=pytest.mark.gpu),
        pytest.param(("cuda:0", "cpu"), marks=pytest.mark.gpu),
        pytest.param(("cuda:0", "cuda:1"), marks=pytest.mark.gpu),
    ],
    ids=" to ".join,
)
def devices(request):
    if "cuda:1" in request.param and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    return request.param


class Tagged(torch.Tensor):
    pass


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.rnn, self.head = nn.Embedding(7, 4), nn.LSTM(4, 4), nn.Linear(4, 7)
        self.head.weight = self.embedding.weight
        self.norm = nn.BatchNorm1d(4)
        self.register_buffer("scale", torch.rand(7), persistent=False)

    def forward(self, tokens):
        return self.head(self.norm(self.rnn(self.embedding(tokens))[0])) * self.scale


def trained(device):
    model = Model().to(device)
    model(torch.arange(5, device=device)).sum().backward()
    return model


def tensors_of(model):
    return [*model.parameters(), *(parameter.grad for parameter in model.parameters()), *model.buffers()]


def assert_alike(actual, expected):
    traits = [(type(t), t.device, t.dtype, t.shape, t.stride(), t.requires_grad) for t in (actual, expected)]
    assert traits[0] == traits[1]
    assert torch.equal(
        *(t.detach().resolve_conj().flatten().clone().view(torch.uint8) for t in (actual, expected))
    )


@pytest.mark.parametrize(
    "shape",
    [
        lambda t: t,
        lambda t: t.to(memory_format=torch.channels_last),
        lambda t: t.permute(3, 0, 2, 1)[::2, :, 1:],
        lambda t: t[0, :1].expand(3, -1, -1),
        lambda t: t[0, 0, 0, 0],
        lambda t: t[:0],
        lambda t: t > 0,
        lambda t: t.to(torch.float8_e4m3fn),
        lambda t: t.to(torch.complex128),
        lambda t: t.repeat(300, 1, 10, 10),
        nn.Parameter,
    ],
)
def test_a_tensor_equals_pytorchs(ctx, devices, shape):
    tensor = shape(torch.randn(2, 3, 4, 5, device=devices[0]))
    assert_alike(to(tensor, devices[1], ctx), tensor.to(devices[1]))
    assert ctx.stats()["total"]["bytes"] == tensor.numel() * tensor.element_size()


@pytest.mark.parametrize("length", [1, 2 << 20])
def test_no_context_is_needed(devices, length):
    tensor = torch.rand(length, device=devices[0])
    assert_alike(to(tensor, devices[1]), tensor.to(devices[1]))


def test_what_is_there_already_is_returned(devices):
    tensor = torch.ones(2, device=devices[0])
    assert to(tensor, devices[0]) is tensor


def test_gradients_flow_back(ctx, devices):
    leaf = torch.tensor([1.0, 2.0], device=devices[0], requires_grad=True)
    to(leaf, devices[1], ctx).square().sum().backward()
    assert_alike(leaf.grad, 2 * leaf.detach())


def test_other_kinds_of_tensor_are_left_to_pytorch(devices, caplog):
    caplog.set_level(logging.INFO, "peerlane")
    dense = torch.randn(3, 3, device=devices[0])
    assert_alike(to(dense.to_sparse(), devices[1]).to_dense(), dense.to(devices[1]))
    for tensor in (dense.as_subclass(Tagged), (dense * 1j).conj()):
        assert_alike(to(tensor, devices[1]), tensor.to(devices[1]))
    assert caplog.text.count("PyTorch itself moves") == 3
    assert to(nn.Linear(2, 2), "meta").weight.is_meta
    with pytest.raises(TypeError, match="not a list"):
        to([dense], devices[1])


def test_a_module_moves_as_one_transfer_and_keeps_identities_and_ties(ctx, devices):
    model = trained(devices[0])
    parameters, before = list(model.parameters()), [tensor.detach() for tensor in tensors_of(model)]
    assert to(model, devices[1], ctx) is model

    assert ctx.stats()["total"]["transfers"] == 1
    assert ctx.stats()["total"]["bytes"] == sum(tensor.nbytes for tensor in before)
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert model.head.weight is model.embedding.weight
    for moved, old in zip(tensors_of(model), before, strict=True):
        assert moved.data_ptr() != old.data_ptr()
        assert_alike(moved.detach(), old.to(devices[1]))
    model(torch.arange(5, device=devices[1])).sum().backward()


@pytest.mark.filterwarnings("error")  # An RNN warns if its weights have not been flattened again.
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_moved_module_computes_what_pytorchs_does(devices, mode):
    model = Model().to(devices[0]).eval()
    twin = copy.deepcopy(model)
    with mode():
        tokens = torch.arange(5, device=devices[1])
        assert torch.equal(to(model, devices[1])(tokens), twin.to(devices[1])(tokens))


def test_a_lazy_module_moves_before_it_has_weights(devices):
    module = to(nn.LazyLinear(2, device=devices[0]), devices[1])
    assert module(torch.ones(3, device=devices[1])).shape == (2,)


def test_a_modules_own_ways_of_moving_are_followed(devices):
    class Custom(nn.Linear):
        def _apply(self, fn):
            self.extra = fn(self.extra)
            return super()._apply(fn)

        def to(self, device):
            self.told = device
            return self

    module = Custom(2, 2, device=devices[0])
    module.extra = extra = torch.rand(3, device=devices[0])
    to(module, devices[1])
    assert module.extra is not extra
    assert_alike(module.extra, extra.to(devices[1]))
    assert module.told.type == torch.device(devices[1]).type


def test_the_old_memory_is_let_go_at_once_on_any_thread(devices):
    def move():
        module = nn.Linear(512, 512, device=devices[0])
        old = weakref.ref(module.weight.untyped_storage())
        assert old() is not None
        to(module, devices[1])
        return old()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(move).result() is None


def assert_fails_whole(model, device, message):
    def state():
        return [
            (id(tensor), tensor.device, tensor.data_ptr())
            for tensor in tensors_of(model)
            if tensor is not None
        ]

    gc.collect()
    before, in_use = state(), torch.cuda.memory_allocated()
    with pytest.raises(RuntimeError, match=message) as held:
        to(model, device)
    assert held.tb is not None
    assert (state(), torch.cuda.memory_allocated()) == (before, in_use)


def test_running_out_of_memory_leaves_the_module_whole(devices):
    model = trained(devices[0])
    model.head.register_buffer("vast", torch.zeros(1, device=devices[0]).expand(1 << 50))
    assert_fails_whole(model, devices[1], "memory")


def test_a_failure_after_the_copies_is_undone(devices):
    class Stubborn(nn.Sequential):
        def to(self, device):
            raise RuntimeError("it stays")

    model = Stubborn(nn.Linear(3, 3, device=devices[0]), nn.BatchNorm1d(3, device=devices[0]))
    model(torch.rand(2, 3, device=devices[0])).sum().backward()
    assert_fails_whole(model, devices[1], "it stays")


@pytest.mark.gpu
def test_an_rnn_with_no_room_to_flatten_its_weights_stays_whole(cuda):
    model = nn.Sequential(nn.Linear(8, 2048), nn.LSTM(2048, 2048))
    cuda.empty_cache()
    room = cuda.memory_reserved() + 1.5 * sum(parameter.nbytes for parameter in model.parameters())
    cuda.set_per_process_memory_fraction(room / cuda.get_device_properties(0).total_memory)
    try:
        assert_fails_whole(model, "cuda", "out of memory")
    finally:
        cuda.set_per_process_memory_fraction(1.0)
    model(torch.ones(1, 8))


@pytest.mark.gpu
def test_a_move_follows_the_current_stream(cuda):
    tensor = torch.zeros(4 << 20, device="cuda")
    to(tensor.add_(0), "cpu")
    with cuda.stream(cuda.Stream()):
        cuda._sleep(200_000_000)
        assert to(tensor.add_(1), "cpu").all()


@pytest.mark.parametrize("devices", [["cpu", "cpu:0"], pytest.param([], marks=pytest.mark.gpu)])
def test_the_example(devices):
    result = run_python(
        REPOSITORY / "examples/move_model.py", *devices, "--layers=1", "--rounds=1", timeout=200
    )
    assert "equal after every move" in result.stdout, result.stderr
