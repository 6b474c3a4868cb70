"""Each step of the CUDA convolution ladder is right, and saves the reads that it says it does."""

import pytest

from ladders.conv_cuda import ladder

from .emulator import memory

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 2)])
@pytest.mark.parametrize("name", ladder.STEPS)
def test_step_matches_reference(name, stride, dilation):
    problem = ladder.problem((2, 4, 3, 5, 3), (3, 2, 3, 3, 35), stride, dilation)
    ladder.check(ladder.STEPS[name], *problem)


@pytest.mark.emulated
def test_tiles_cut_the_reads():
    """With -s, this prints the table in the book."""
    x, w, window = ladder.problem((1, 4, 4, 8, 16), (3, 3, 3, 16, 32))
    multiply_adds, reads = x[..., 0].size * w.size, []
    for name, step in ladder.STEPS.items():
        memory.counts.clear()
        ladder.check(step, x, w, window)
        counted = (memory.counts[f"{kind}_bytes_read"] for kind in ("global", "shared"))
        reads.append([size / x.itemsize / multiply_adds for size in counted])
        print("| {} | {:.3f} | {:.3f} |".format(name, *reads[-1]))
    _, coalesced, shared_tiles, register_tiles, _ = reads
    assert shared_tiles[0] < coalesced[0] / 10
    assert register_tiles[1] < shared_tiles[1] / 5


def test_the_ladder_checks_and_times_every_step(capsys):
    ladder.main((1, 1, 1, 1, 1), (1, 3, 3, 1, 1))
    assert capsys.readouterr().out.count("GFLOP/s") == len(ladder.STEPS)
