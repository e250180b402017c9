"""State dicts of plain tensors. Those of DTensors are in torchrun_cases.py."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import peerlane
from support import PATIENCE, run_program

torch = pytest.importorskip("torch")

from peerlane.torch import assemble, cat, connect, progress, publish, pull  # noqa: E402

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture
def far(ctx, other):
    """Publishes each state dict in another context, and assembles them."""
    return lambda *state_dicts: assemble(ctx.open(publish(other, each)) for each in state_dicts)


def test_the_package_alone_imports_no_framework():
    assert run_program("import sys, peerlane; print({'torch', 'ray'} & set(sys.modules))") == "set()\n"


def test_connect_needs_a_process_group():
    with pytest.raises(ValueError, match="init_process_group"):
        connect()


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_is_filled_in_place(ctx, far, device):
    source, target = (
        torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4)).to(device) for _ in range(2)
    )
    source(torch.randn(5, 3, device=device))
    pull(ctx, target.state_dict(), far(source.state_dict())).wait(PATIENCE)
    assert target[1].num_batches_tracked == 1
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("names", [["embedding"], ["head"], ["embedding", "head"]])
def test_tied_weights_move_once_under_any_of_their_names(ctx, far, names):
    weight, tied = torch.randn(4, 3), torch.zeros(4, 3)
    transfer = pull(ctx, {"embedding": tied, "head": tied.detach()}, far(dict.fromkeys(names, weight)))
    transfer.wait(PATIENCE)
    assert torch.equal(tied, weight)
    assert transfer.nbytes == weight.nbytes


def test_of_tied_names_whose_sources_are_cut_differently_the_last_wins(ctx, far):
    head, tied = torch.randn(4, 3), torch.zeros(4, 3)
    weights = far({"embedding": torch.ones(4, 3), "head": head})
    weights["embedding"] = cat(weights["embedding"].chunk(2))
    pull(ctx, {"embedding": tied, "head": tied.detach()}, weights).wait(PATIENCE)
    assert torch.equal(tied, head)


def test_stages_add_up_and_the_first_replica_counts(ctx, far):
    weights = far({"a": torch.tensor(1), "b": torch.tensor(2)}, {"b": torch.tensor(3), "c": torch.tensor(4)})
    target = {"b": torch.tensor(0), "c": torch.tensor(0)}
    pull(ctx, target, weights).wait(PATIENCE)
    assert target == {"b": 2, "c": 4}


@given(data=st.data())
def test_cuts_and_joins_agree_with_pytorchs(ctx, far, data):
    expected = torch.arange(60).view(3, 4, 5)
    tensor = far({"w": expected})["w"]
    dims = st.integers(-3, 2)
    for _ in range(4):
        dim, other_dim = data.draw(dims), data.draw(dims)
        length = expected.shape[dim]
        cut = data.draw(st.integers(0, length))
        (a, b), (c, d) = tensor.split([cut, length - cut], dim), expected.split([cut, length - cut], dim)
        tensor = cat([b, a, b], dim).transpose(dim, other_dim)
        expected = torch.cat([d, c, d], dim).transpose(dim, other_dim)
    target = torch.full(expected.shape, -1)
    pull(ctx, {"w": target}, {"w": tensor}).wait(PATIENCE)
    assert torch.equal(target, expected)


def test_a_size_splits_and_a_negative_start_counts_from_the_end(ctx, far):
    parts = far({"w": torch.arange(5)})["w"].split(3)
    assert [part.shape for part in parts] == [(3,), (2,)]
    target = torch.zeros(2, dtype=torch.int64)
    pull(ctx, {"w": target}, {"w": parts[0].narrow(-1, -2, 2)}).wait(PATIENCE)
    assert target.tolist() == [1, 2]


def test_chunks_are_as_many_as_asked_for(far):
    assert [part.shape for part in far({"w": torch.ones(5)})["w"].chunk(4)] == [(2,), (2,), (1,), (0,)]


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ({"absent": torch.zeros(1)}, ValueError, "lacks 'absent'$"),
        ({f"x{n}": torch.zeros(1) for n in range(7)}, ValueError, "'x4' and 2 more"),
        ({"w": torch.zeros(3, 2)}, ValueError, r"'w' has shape \[3, 2\], but its source has \[2, 3\]"),
        ({"w": torch.zeros(2, 3).half()}, ValueError, "'w' has dtype float16, but its source has float32"),
        ({"w": torch.zeros(2, 3, device="meta")}, ValueError, "'w': .*meta"),
        ({"w": torch.zeros(3).expand(2, 3)}, ValueError, r"'w\[0:2, 0:3\]' overlaps itself"),
        ({"w": 3}, TypeError, "'w' is a int"),
    ],
)
def test_a_refused_pull_changes_nothing(ctx, far, bad, error, message):
    good = torch.zeros(2)
    with pytest.raises(error, match=message):
        pull(ctx, {"good": good, **bad}, far({"good": torch.ones(2), "w": torch.ones(2, 3)}))
    assert not good.any()


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda w: w.narrow(0, 1, 2), IndexError, "1:3 is not within axis 0"),
        (lambda w: w.chunk(2, dim=2), IndexError, "no axis 2"),
        (lambda w: w.chunk(0), ValueError, "at least 1"),
        (lambda w: w.split([1, 1], 1), ValueError, "do not add up"),
        (lambda w: cat([w, w.transpose(0, 1)]), ValueError, "cannot be joined"),
        (lambda w: cat([w, torch.ones(2, 3)]), TypeError, "far tensors"),
    ],
)
def test_bad_cuts_and_joins(far, misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(far({"w": torch.ones(2, 3)})["w"])


def test_shares_that_do_not_belong_together(ctx, other, far):
    with pytest.raises(ValueError, match="'w' was published both as"):
        far({"w": torch.ones(2)}, {"w": torch.ones(3)})
    token = other.register_memory({"w": torch.ones(2)}).share()
    with pytest.raises(ValueError, match="not made by publish"):
        assemble([ctx.open(token)])
    with pytest.raises(TypeError, match="not of str"):
        assemble([token])
    with pytest.raises(TypeError, match="even of one"):
        assemble(ctx.open(token))
    with pytest.raises(TypeError, match="assemble"):
        pull(ctx, {"w": torch.ones(2)}, ctx.open(token))


def test_progress_shows_what_has_landed_while_one_publisher_stalls(ctx, other, remote):
    remote.run("import torch, peerlane.torch; ctx = peerlane.Context(lanes='tcp')")
    tokens = [publish(other, {"early": torch.ones(1 << 20)})]
    tokens += [remote.get("peerlane.torch.publish(ctx, {'late': torch.ones(1 << 20)})")]
    weights = assemble(map(ctx.open, tokens))
    target = {key: torch.zeros(1 << 20) for key in weights}
    with remote.frozen():
        steps = progress(pull(ctx, target, weights), interval=0.001)
        assert target["early"].nbytes in steps
        assert (target["early"].all(), target["late"].any()) == (True, False)
    assert list(steps)[-1] == 8 << 20
    assert target["late"].all()


def test_progress_waits_and_raises_like_wait(ctx, other):
    token = publish(other, {"w": torch.ones(4)})
    weights, target, gate = assemble([ctx.open(token)]), {"w": torch.zeros(4)}, ctx.signal()
    steps = progress(pull(ctx, target, weights, after=gate.when(1)), interval=0.001)
    assert [next(steps), next(steps)] == [0, 0]
    gate.post()
    assert list(steps)[-1] == 16
    assert target["w"].all()

    other.revoke(token)
    with pytest.raises(peerlane.Revoked):
        list(progress(pull(ctx, target, weights)))
