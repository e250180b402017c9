"""What `peerlane.compat.nixl` makes of layouts and ids. NumPy's indexing is the reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nixl_support import BLOCKS, PLAIN, Pair, Side, finish, heard, new_agent, register, same_blocks
from peerlane.compat import nixl
from peerlane.compat.nixl import _pairing, _tiles
from support import assert_same

# Eight rows of 64 bytes a block.
REGULAR = {
    "an allocation a layer": PLAIN,
    "K and V in each allocation": ([(2, BLOCKS, 64)] * 4, list),
    "one allocation": ([(8, BLOCKS, 64)], list),
    "layers in reverse": ([(8, BLOCKS, 64)], lambda a: a[::-1]),
    "padded layers": ([(8, BLOCKS * 64 + 40)], lambda a: [row[40:].reshape(BLOCKS, 64) for row in a]),
    "the last heads": ([(8, BLOCKS, 4, 64)], lambda a: a[:, :, 3]),
    "layers within each block": ([(BLOCKS, 8, 2, 64)], lambda a: a[:, :, 1].swapaxes(0, 1)),
    "heads within each token": (
        [(2, BLOCKS, 2, 3, 64)] * 2,
        lambda a: [h[:, t, 2] for h in a for t in (0, 1)],
    ),
}


def at_odd_places(array):
    return [
        array[at : at + BLOCKS * 64].reshape(BLOCKS, 64) for at in np.arange(8) * 2000 + np.arange(8) ** 2
    ]


def with_no_room_for_the_last_stride(array):
    return np.lib.stride_tricks.as_strided(array, (8, BLOCKS, 64), (BLOCKS * 100, 100, 1))


LAYOUTS = REGULAR | {
    "odd places": ([(16000,)], at_odd_places),
    "no room": ([(8 * BLOCKS * 100 - 36,)], with_no_room_for_the_last_stride),
    "unequal allocations": ([(BLOCKS + i, 64) for i in range(8)], lambda a: [a[:BLOCKS]]),
}


@pytest.mark.parametrize("lane", ["local", "tcp"])
@pytest.mark.parametrize("form", [Side.strided, Side.listed])
@pytest.mark.parametrize("layout", REGULAR)
def test_a_request_is_one_copy_of_two_short_lists(layout, form, lane, monkeypatch):
    monkeypatch.setattr(_pairing, "_id_by_id", None)
    for pair in (
        Pair(PLAIN, REGULAR[layout], form, lanes=lane),
        Pair(REGULAR[layout], PLAIN, form, lanes=lane),
    ):
        assert pair.move(same_blocks(range(8), [23, 0, 7]), same_blocks(range(8), [4, 5, 23])) == 1
        assert pair.move(same_blocks(range(8), [1, 2]), same_blocks(range(8), [9, 8])) == 1
        assert pair.move(same_blocks([0, 6, 1], [3, 2]), same_blocks([0, 3, 7], [0, 9]), "WRITE") == 1


@st.composite
def requests(draw):
    """Groups of rows with their own blocks, and then loose ids. Nothing is named twice."""
    rows = [draw(st.permutations(range(8))) for _ in range(2)]
    ids = [[], []]
    ends = sorted(draw(st.sets(st.integers(1, 7), min_size=1, max_size=4)))
    for first, last in zip([0, *ends], ends, strict=False):
        count = draw(st.integers(1, BLOCKS))
        for side in range(2):
            ids[side] += list(
                same_blocks(rows[side][first:last], draw(st.permutations(range(BLOCKS)))[:count])
            )
    loose = draw(st.integers(0, (8 - ends[-1]) * BLOCKS))
    for side in range(2):
        ids[side] += draw(st.permutations(sorted(set(range(8 * BLOCKS)) - set(ids[side]))))[:loose]
    return np.array(ids, draw(st.sampled_from([np.int32, np.int64])))


@settings(max_examples=120)
@given(
    layouts=st.tuples(*[st.sampled_from(sorted(LAYOUTS))] * 2),
    form=st.sampled_from([Side.strided, Side.listed]),
    operation=st.sampled_from(["READ", "WRITE"]),
    ids=requests(),
)
def test_any_ids_between_any_layouts(layouts, form, operation, ids):
    Pair(*map(LAYOUTS.get, layouts), form).move(*ids, operation)


@pytest.mark.parametrize("blocks", [[23, 0, 7, 8, 15], [2, 3, 4, 5, 6]])
def test_layers_are_told_apart_in_lists_that_run_through_them(blocks, monkeypatch):
    layout = ([(300, BLOCKS, 8)], list)
    pair, periods = Pair(layout, layout, Side.listed), []
    monkeypatch.setattr(_pairing, "_id_by_id", None)
    monkeypatch.setattr(
        _tiles, "Tile", lambda *tile, real=_tiles.Tile: periods.append(tile[2]) or real(*tile)
    )
    assert pair.move(same_blocks(range(300), blocks), same_blocks(range(300), blocks[::-1])) == 1
    assert periods == [len(blocks)]


def test_steps_that_leave_their_rows():
    ids = np.array([0, 5, 46, 51, 94, 99])
    Pair(PLAIN, REGULAR["the last heads"]).move(ids, ids + 1)


def test_a_hybrid_model_is_a_copy_for_each_kind_of_state_and_one_notification():
    layout = ([(4, BLOCKS, 64)], lambda a: [*a, *(part for row in a for part in (row[:, :16], row[:, 16:]))])
    pair = Pair(layout, layout)
    state, attention = same_blocks(range(4, 12), [9]), same_blocks(range(4), [1, 20, 3])
    ids = np.concatenate([state, attention])
    assert pair.move(ids, ids + 2, message=b"request") == 3
    assert heard(pair.far.agent.get_new_notifs, "n", 1) == [b"request"]


def test_the_ids_may_be_reused_once_the_handle_is_made():
    pair, ids = Pair(PLAIN, PLAIN), same_blocks(range(8), [2, 9])
    handle = pair.make(ids, ids)
    ids[:] = 0
    finish(pair.agent, handle)
    assert_same(np.array(pair.near.arrays)[:, [2, 9]], np.array(pair.far.arrays)[:, [2, 9]])


def test_of_a_repeated_destination_the_last_source_wins():
    Pair(PLAIN, PLAIN).move(same_blocks(range(8), [0, 4, 0]), same_blocks(range(8), [1, 2, 3]))


def test_destinations_that_overlap_in_part_are_refused():
    layout = ([(BLOCKS * 64 + 8,)], lambda a: [a[:-8].reshape(-1, 64), a[8:].reshape(-1, 64)])
    pair = Pair(layout, layout, Side.listed)
    near, far = (pair.agent.get_xfer_descs(side.listed()[::BLOCKS], "DRAM") for side in (pair.near, pair.far))
    with pytest.raises(nixl.nixlInvalidParamError, match="written twice"):
        pair.agent.initialize_xfer("READ", near, far, "f")
    pair.check()


def test_a_long_list_with_no_pattern_is_logged(caplog):
    agent, array = new_agent("a"), np.zeros(1 << 20, np.uint8)
    register(agent, [array])
    offsets = np.cumsum(np.random.default_rng(0).integers(64, 128, 5000))
    agent.prep_xfer_dlist("", [(array.ctypes.data + int(at), 64, 0) for at in offsets], "DRAM")
    assert "follow no pattern" in caplog.text
