"""Data-parallel training: every MPI process (rank) has the model, and takes part of each batch."""

import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tinylip.errors import InputError
from tinylip_kernels import Array
from tinylip_kernels.backends import get_num_threads, load, set_num_threads

# How the launchers of MPICH, Open MPI and MVAPICH tell a process the size of its job.
SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")


class Team:
    """The processes that train one model: those of an mpi4py communicator, or this one alone."""

    def __init__(self, communicator: Any = None) -> None:
        self.communicator = communicator
        self.rank: int = communicator.rank if communicator else 0
        self.size: int = communicator.size if communicator else 1

    @property
    def leads(self) -> bool:
        """Whether this is rank 0, the leader. Only the leader prints and writes files."""
        return self.rank == 0

    def share(self, batch: slice) -> slice:
        """This rank's part of a batch. Parts differ by at most one example, and may be empty."""
        count = batch.stop - batch.start
        first, last = (-(-count * rank // self.size) for rank in (self.rank, self.rank + 1))
        return slice(batch.start + first, batch.start + last)

    def sum(self, array: Array) -> Array:
        """The sum of every rank's NumPy array, on every rank (an allreduce)."""
        total = array.copy()
        self.communicator.Allreduce(array, total)
        return total

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, on every rank."""
        return list(self.communicator.allgather(value)) if self.size > 1 else [value]

    def broadcast(self, value: Any) -> Any:
        """The leader's value, on every rank."""
        return self.communicator.bcast(value) if self.size > 1 else value


@contextmanager
def join_team(device: str = "cpu") -> Iterator[Team]:
    """The ranks that mpiexec started, if it did. An error on any of them ends them all."""
    if max(int(os.environ.get(name, 1)) for name in SIZE_VARIABLES) < 2:
        yield Team()
        return
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"training under mpiexec needs mpi4py ({error}): pip install 'tinylip[mpi]'"
        ) from None
    team = Team(MPI.COMM_WORLD)
    if team.size == 1:
        raise InputError("this mpiexec does not belong to the MPI library that mpi4py loaded")
    threads = get_num_threads()
    try:
        host = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)
        _share_cores(Team(host))
        if device == "cuda":
            load("cuda").use_gpu(host.rank)
        yield team
        set_num_threads(threads)
    except BaseException as error:
        # A normal exit would wait for the other ranks, which are waiting for this one.
        if not team.leads:
            time.sleep(1)  # if all ranks fail alike, the leader aborts first: one message
        if isinstance(error, InputError | OSError):
            print(f"Error on rank {team.rank}: {error}", file=sys.stderr)
        elif not isinstance(error, KeyboardInterrupt):
            traceback.print_exc()
        sys.stderr.flush()
        time.sleep(0.1)  # at an abort, mpiexec drops output that it has not yet forwarded
        status = 130 if isinstance(error, KeyboardInterrupt) else 1
        MPI.COMM_WORLD.Abort(status)
        os._exit(status)  # MPICH's Abort can return before the launcher has ended this process


def _share_cores(host: Team) -> None:
    """Set this rank's threads, so that the ranks on one machine share its cores evenly."""
    all_cores = range(os.cpu_count() or 1)
    cores = set(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else all_cores)
    sharers = sum(not cores.isdisjoint(others) for others in host.gather(cores))
    set_num_threads(min(max(len(cores) // sharers, 1), get_num_threads()))
