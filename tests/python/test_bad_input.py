"""Each mistake raises a clear error, and no byte changes."""

from types import SimpleNamespace

import numpy as np
import pytest

import peerlane
from support import assert_same, random_array


@pytest.fixture
def target(ctx):
    """A registered array that the test must leave as it was."""
    values = random_array((4, 6))
    yield ctx.register_memory(values)
    assert_same(values, random_array((4, 6)))


@pytest.fixture
def source():
    return random_array((4, 6), seed=1)


@pytest.mark.parametrize(
    ("option", "value", "wanted"),
    [
        ("listen", 5555, "a str"),
        ("strict", "yes", "True or False"),
        ("threads", 2.5, "an integer"),
        ("peer_timeout", "10", "a number of seconds"),
    ],
)
def test_an_option_of_the_wrong_type_is_named(option, value, wanted):
    with pytest.raises(TypeError, match=f"^{option} must be {wanted}.*{type(value).__name__}"):
        peerlane.Context(**{option: value})


def test_so_is_a_shares(target):
    with pytest.raises(TypeError, match=r"^writable must be True or False"):
        target.share("a name")


def test_a_token_in_place_of_its_view(ctx, target):
    with pytest.raises(TypeError, match=r"ctx\.open\(token\)"):
        ctx.copy(target, target.share())


def test_unequal_shapes(ctx, target, source):
    with pytest.raises(ValueError, match="shape"):
        ctx.copy(target, source.T)


def test_unequal_dtypes(ctx, target, source):
    with pytest.raises(ValueError, match=r"int32.*float32|float32.*int32"):
        ctx.copy(target, source.view(np.float32))


def test_unequal_bundle_names(ctx, target, source):
    with pytest.raises(ValueError, match=r"bias|scale"):
        ctx.copy({"weight": target[0], "bias": target[1]}, {"weight": source[0], "scale": source[1]})


def test_lists_of_unequal_length(ctx, target, source):
    with pytest.raises(ValueError, match=r"2.*1|1.*2"):
        ctx.copy([target[0], target[1]], [source[0]])


def test_one_bad_pair_stops_the_whole_list(ctx, target, source):
    with pytest.raises(ValueError, match="shape"):
        ctx.copy([target[0], target[1]], [source[0], source[:2]])


def test_repeated_destination_index(ctx, target, source):
    with pytest.raises(ValueError, match=r"repeat|twice|more than once"):
        ctx.copy(target[[1, 2, 1]], source[:3])


def test_source_and_destination_share_bytes(ctx, target):
    with pytest.raises(ValueError, match=r"overlap|share"):
        ctx.copy(target[:3], target[1:])


def test_read_only_destination(ctx, source):
    frozen = np.zeros_like(source)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        ctx.copy(ctx.register_memory(frozen), source)
    with pytest.raises(ValueError, match="read-only"):
        peerlane.copy(frozen, source)
    assert not frozen.any()


def test_share_that_is_not_writable(target, other, source):
    with pytest.raises(peerlane.AccessDenied, match="writable"):
        other.copy(other.open(target.share()), source)


def test_two_far_sides(target, other):
    far = other.open(target.share(writable=True))
    with pytest.raises(ValueError, match="far"):
        other.copy(far[0], far[1])


@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: [x], lambda x: {"x": x}], ids=["one", "list", "dict"]
)
@pytest.mark.parametrize("call", ["copy", "plan"])
def test_plain_tensor_as_destination(ctx, target, source, wrap, call):
    with pytest.raises(TypeError, match=r"temporary.*register_memory"):
        getattr(ctx, call)(wrap(source), wrap(target))
    assert_same(source, random_array((4, 6), seed=1))


def test_sides_of_different_kinds(ctx, target, source):
    with pytest.raises(TypeError, match="two views, two lists or two bundles"):
        ctx.copy([target], {"x": source})


def test_view_given_to_the_plain_copy(target, source):
    with pytest.raises(TypeError, match=r"ctx\.copy"):
        peerlane.copy(target[:], source)


@pytest.mark.parametrize(
    "garble",
    [
        lambda token: "",
        lambda token: token[:-1],
        lambda token: token + "A",
        lambda token: token[:20] + ("B" if token[20] == "A" else "A") + token[21:],
        lambda token: token[:20] + "\0é" + token[20:],
    ],
    ids=["empty", "cut", "extended", "altered", "foreign characters"],
)
def test_garbled_token(target, other, garble):
    token = target.share()
    with pytest.raises(ValueError, match="token") as raised:
        other.open(garble(token))
    assert token[25:-5] not in str(raised.value)


def test_token_and_address_mixed_up(ctx, target, other):
    with pytest.raises(ValueError, match="token"):
        other.open(ctx.address)
    with pytest.raises(ValueError, match="address"):
        other.connect(target.share())


@pytest.mark.parametrize("call", ["open", "connect", "revoke"])
@pytest.mark.parametrize("text", [None, 7])
def test_token_that_is_no_text(ctx, call, text):
    with pytest.raises(TypeError, match="must be str or bytes"):
        getattr(ctx, call)(text)


def test_token_of_arbitrary_bytes(ctx):
    with pytest.raises(ValueError, match="token"):
        ctx.open(b"\xff\0\xfe")


def test_channel_on_the_wrong_memory(peers, target, source):
    with pytest.raises(TypeError, match="register_memory"):
        peers[0].channel(source)
    with pytest.raises(ValueError, match="GPU"):
        peers[0].channel(target)


def test_revoked_token(ctx, target, other, source):
    token = target.share(writable=True)
    far = other.open(token)
    assert ctx.revoke(token)
    assert not ctx.revoke(token)
    with pytest.raises(peerlane.Revoked):
        other.copy(far, source).wait()
    with pytest.raises(peerlane.Revoked):
        other.open(token)


def test_stale_token(ctx, target, other):
    token = target.share()
    ctx.close()
    with pytest.raises(peerlane.PeerLost):
        other.open(token)


def test_closed_region(ctx, target, source):
    row = target[0]
    target.close()
    with pytest.raises(peerlane.Revoked):
        ctx.copy(row, source[0])


def test_closed_context(ctx, target, source):
    ctx.close()
    with pytest.raises(peerlane.Error, match="closed"):
        ctx.copy(target, source)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"notice": "text"}, TypeError, "encode"),
        ({"notice": 7}, TypeError, "bytes"),
        ({"notice": b"nobody to tell"}, ValueError, "notice"),
        ({"after": 7}, TypeError, "Transfer"),
        ({"after": [None]}, TypeError, "Transfer"),
        ({"after": iter(())}, TypeError, "sequence"),
        ({"stream": "current"}, TypeError, "torch.cuda.Stream"),
        ({"stream": True}, TypeError, "bool"),
        ({"stream": -1}, ValueError, "cudaStream_t"),
        ({"stream": 7}, ValueError, "cudaStream_t"),
        ({"stream": 1 << 64}, ValueError, "cudaStream_t"),
        ({"stream": SimpleNamespace(__cuda_stream__=lambda: (1, 0))}, ValueError, "version 1"),
        ({"signal": 1}, TypeError, r"ctx\.signal"),
    ],
)
def test_bad_copy_options(ctx, target, source, options, error, message):
    with pytest.raises(error, match=message):
        ctx.copy(target, source, **options)


@pytest.mark.parametrize("timeout", [-1, float("nan")])
def test_bad_timeout(ctx, timeout):
    with pytest.raises(ValueError, match="timeout"):
        ctx.next_event(timeout)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lanes": ["pigeon"]}, ValueError, "tcp"),
        ({"lanes": "shm,pigeon"}, ValueError, "'pigeon'"),
        ({"lanes": [3]}, TypeError, "names"),
        ({"threads": 0}, ValueError, "threads"),
        ({"peer_timeout": -1}, ValueError, "peer_timeout"),
    ],
)
def test_bad_context_options(options, error, message):
    with pytest.raises(error, match=message):
        peerlane.Context(**options)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (((-1,), "uint8"), ValueError, "negative"),
        (((2.5,), "uint8"), TypeError, "float"),
        ((4, "float7"), ValueError, "bfloat16"),
        ((4, 3), TypeError, "dtype"),
        ((4, np.dtype(">i4")), ValueError, "byte-swapped"),
        ((4, "uint8", "tpu"), ValueError, "cuda"),
        ((4, "uint8", 0), TypeError, "device"),
    ],
)
def test_bad_allocation(ctx, arguments, error, message):
    with pytest.raises(error, match=message):
        ctx.allocate(*arguments)


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        ("text", TypeError, "DLPack"),
        ([1, 2], TypeError, "DLPack"),
        (4096, TypeError, "size"),
        ({1: np.zeros(2)}, TypeError, "names"),
        ([], ValueError, r"empty|at least one"),
        ([np.zeros(2), np.zeros(3)], ValueError, r"\[3\].*\[2\]"),
        ([np.zeros(2), np.zeros(2, np.int64)], ValueError, r"int64.*float64"),
        (np.zeros(2, ">f4"), ValueError, "byte-swapped"),
        (memoryview(np.zeros(2, ">f4")), ValueError, "byte-swapped"),
        (np.zeros(2, object), ValueError, "object"),
        (memoryview(np.zeros(2, "i4,f4")), ValueError, "plain numbers"),
    ],
)
def test_bad_registration(ctx, x, error, message):
    with pytest.raises(error, match=message):
        ctx.register_memory(x)
