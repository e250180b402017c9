"""Subscripts and the other views, against NumPy."""

import array
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import peerlane
from support import assert_same, random_array

LIST_TYPES = [list, tuple, lambda ids: np.array(ids, np.int64), lambda ids: np.array(ids, np.int32)]
shapes = st.lists(st.integers(1, 6) | st.integers(0, 4), max_size=4).map(tuple)
dtypes = st.sampled_from(["uint8", "int16", "float32", "int64", "complex128"])


@st.composite
def subscripts(draw, shape, unique):
    """A key, and the same as one item for each axis."""
    list_axis = draw(st.integers(-1, len(shape) - 1))
    items = []
    for axis, extent in enumerate(shape):
        if axis == list_axis:
            ids = st.lists(st.integers(0, extent - 1), max_size=7, unique=unique) if extent else st.just([])
            items.append(draw(st.sampled_from(LIST_TYPES))(draw(ids)))
        elif extent and draw(st.integers(0, 4)) == 4:
            items.append(draw(st.integers(-extent, extent - 1)))
        else:
            bound = st.none() | st.integers(-extent - 2, extent + 2)
            items.append(slice(draw(bound), draw(bound), draw(st.none() | st.integers(1, 3))))
    first = draw(st.integers(0, len(shape)))
    last = draw(st.integers(first, len(shape)))
    implicit = last == len(shape) and draw(st.booleans())
    key = (*items[:first], *(() if implicit else (...,)), *items[last:])
    items[first:last] = [slice(None)] * (last - first)
    return key, items


def index_in_place(values, items):
    """One axis at a time, since NumPy moves the axis of an index list that meets an integer."""
    for axis in reversed(range(len(items))):
        item = list(items[axis]) if isinstance(items[axis], tuple) else items[axis]
        values = values[(slice(None),) * axis + (item, ...)]
    return values


def draw_view(data, view, values, unique=False):
    """Applies the same random chain of operations to a view and to an array."""
    for _ in range(data.draw(st.integers(1, 4))):
        operation = data.draw(st.sampled_from(["subscript", "subscript", "permute", "reshape"]))
        if operation == "subscript":
            key, items = data.draw(subscripts(values.shape, unique))
            view, values = view[key], index_in_place(values, items)
        elif operation == "permute":
            axes = data.draw(st.permutations(range(values.ndim)))
            view, values = view.permute(axes), values.transpose(axes)
        elif values.size:
            rows = data.draw(st.sampled_from([n for n in range(1, values.size + 1) if values.size % n == 0]))
            view, values = view.reshape(rows, -1), values.reshape(rows, -1)
    return view, values


@settings(max_examples=300)
@given(shapes, dtypes, st.data())
def test_reading_a_view_matches_numpy(ctx, shape, dtype, data):
    values = random_array(shape, dtype)
    view, expected = draw_view(data, ctx.register_memory(values), values)
    assert (view.shape, view.dtype, view.nbytes) == (expected.shape, dtype, expected.nbytes)
    assert_same(view.numpy(), expected)


@settings(max_examples=300)
@given(shapes, dtypes, st.data())
def test_writing_a_view_changes_its_elements_and_no_others(ctx, shape, dtype, data):
    values = random_array(shape, dtype)
    positions = np.arange(math.prod(shape)).reshape(shape)
    view, positions = draw_view(data, ctx.register_memory(values), positions, unique=True)
    source = random_array(positions.shape, dtype, seed=1)
    expected = values.copy()
    expected.reshape(-1)[positions] = source

    ctx.copy(view, source).wait()
    assert_same(values, expected)


@given(shapes, st.data())
def test_a_far_view_is_indexed_like_a_near_one(ctx, other, shape, data):
    layers = [random_array(shape, seed=seed) for seed in range(3)]
    shared, expected = draw_view(data, other.register_memory(layers), np.stack(layers))
    token = shared.share()
    far, expected = draw_view(data, ctx.open(token), expected)
    assert_same(far.numpy(), expected)
    other.revoke(token)


@pytest.fixture
def values():
    return random_array((4, 5, 6))


@pytest.fixture
def view(ctx, values):
    return ctx.register_memory(values)


@pytest.mark.parametrize(
    "ids",
    [
        [4, 2, 0],
        (4, 2, 0),
        range(4, -1, -2),
        np.array([4, 9, 2, 9, 0])[::2],
        np.array([4, 2, 0], np.uint8),
        np.array([4, 2, 0], ">i8"),
        [np.int64(4), np.uint8(2), np.array(0)],
        array.array("q", [4, 2, 0]),
    ],
    ids=repr,
)
def test_kinds_of_index_list(view, values, ids):
    assert_same(view[:, ids].numpy(), values[:, [4, 2, 0]])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_view_as_an_index_list(ctx, view, values, dtype):
    ids = ctx.register_memory(np.array([3, 4, 2, 0], dtype))[1:]
    assert_same(view[1, ids].numpy(), values[1, [4, 2, 0]])
    with pytest.raises(IndexError, match="one index list"):
        view[[0], ids]


@pytest.mark.parametrize(
    ("ids", "error", "message"),
    [
        (np.ones(4, bool), TypeError, "masks"),
        (np.zeros((2, 2), np.int64), TypeError, "one axis"),
        (np.zeros(2), ValueError, "int32"),
        (np.array([4]), IndexError, "4"),
    ],
)
def test_views_that_are_no_index_lists(ctx, view, ids, error, message):
    with pytest.raises(error, match=message):
        view[ctx.register_memory(ids)]


def test_torch_indices(view, values, torch):
    assert_same(view[:, torch.tensor([4, 2], dtype=torch.int32)].numpy(), values[:, [4, 2]])
    assert view[torch.tensor([1])].shape == (1, 5, 6)
    assert view[torch.tensor(1)].shape == (5, 6)
    mask = torch.tensor([True, False, True, False])
    for refused in (mask, list(mask), mask[0]):
        with pytest.raises(TypeError, match="masks"):
            view[refused]


def test_the_axis_of_an_index_list_stays_in_place(view, values):
    assert_same(view[1, :, [0, 2]].numpy(), values[1][:, [0, 2]])


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (True, TypeError, "masks"),
        ([True, False, True, False], TypeError, "masks"),
        (np.ones(4, bool), TypeError, "masks"),
        (np.True_, TypeError, "masks"),
        (None, TypeError, "reshape"),
        ((0, None), TypeError, "reshape"),
        (1.0, TypeError, "float"),
        (np.array([1.0]), TypeError, "float"),
        ("name", TypeError, "str"),
        (b"\0", TypeError, "bytes"),
        ({0, 1}, TypeError, "set"),
        ([[0, 1]], TypeError, "one axis"),
        (np.zeros((2, 2), np.int64), TypeError, "one axis"),
        (slice(0.5, None), TypeError, "slice"),
        (slice(None, None, -1), ValueError, "positive"),
        (slice(None, None, 0), ValueError, "zero"),
        (4, IndexError, "4"),
        (-5, IndexError, "-5"),
        (2**70, IndexError, "range"),
        ([0, 4], IndexError, "4"),
        ([0, -1], IndexError, "-1"),
        (np.array([0, -1]), IndexError, "-1"),
        (np.array([2**63], np.uint64), IndexError, "range"),
        ((0, 0, 0, 0), IndexError, "too many"),
        ((..., 0, ...), IndexError, "ellipsis"),
        (([0], [1]), IndexError, "chain"),
    ],
    ids=repr,
)
def test_refused_subscripts(view, key, error, message):
    with pytest.raises(error, match=message):
        view[key]


def test_huge_slice_bounds_are_clamped(view, values):
    assert_same(view[-(2**70) : 2**70 : 2**70].numpy(), values[:1])


def test_permute_and_reshape_take_integers_or_one_sequence(view):
    assert view.permute(2, 0, 1).shape == view.permute([-1, 0, 1]).shape == (6, 4, 5)
    assert view.reshape(20, 6).shape == view.reshape((-1, 6)).shape == (20, 6)
    assert view.reshape(-1).shape == (120,)
    with pytest.raises(ValueError, match=r"."):
        view.reshape(7, -1)
    with pytest.raises((ValueError, IndexError)):
        view.permute(2**32, 1, 2)


def test_unequal_block_sizes_meet(ctx):
    small, large = random_array((8, 4, 3)), np.zeros((4, 8, 3), np.int32)
    src = ctx.register_memory(small)[[5, 1, 6, 0]].reshape(2, 8, 3)
    ctx.copy(ctx.register_memory(large)[[3, 1]], src).wait()
    assert_same(large[[3, 1]], small[[5, 1, 6, 0]].reshape(2, 8, 3))


def test_view_as_another_dtype(view, values):
    assert_same(view[[2, 0]].view("uint8").numpy(), values[[2, 0]].view(np.uint8))
    assert_same(view.view(np.int64).numpy(), values.view(np.int64))


def test_pieces(view, values):
    raw = values.reshape(-1).view(np.uint8)
    assert_same(view.pieces([100, 3], np.array([7, 2])).numpy(), np.concatenate([raw[100:107], raw[3:5]]))
    with pytest.raises(IndexError):
        view.pieces([raw.size], [1])


def test_numpy_returns_a_copy(view, values):
    assert not np.shares_memory(view.numpy(), values)


def test_numpy_does_not_wrap_a_view_as_an_object(view):
    with pytest.raises(TypeError, match=r"numpy\(\)"):
        np.asarray(view)


def test_a_region_is_a_view_and_its_subscripts_are_no_regions(view):
    assert isinstance(view, peerlane.View)
    assert type(view[...]) is peerlane.View
    assert (view.device, view.peer, view.writable) == ("cpu", None, True)
