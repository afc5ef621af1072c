"""mpi4py with CuPy's arrays, on two ranks. It launches no kernel, so it needs no compiler for them."""

import numpy
from mpi4py import MPI

# CuPy loads the driver, after MPI has started.
import cupy  # isort: skip

world = MPI.COMM_WORLD
rank, peer = world.rank, 1 - world.rank
assert world.size == 2
cupy.cuda.Device(rank % cupy.cuda.runtime.getDeviceCount()).use()

for count in (1, 10_000, 4_000_000):
    steps = numpy.arange(count, dtype=numpy.float64)
    out, into = cupy.asarray(steps + rank), cupy.empty(count, dtype=cupy.float64)
    cupy.cuda.get_current_stream().synchronize()

    world.Sendrecv(out, peer, recvbuf=into, source=peer)
    assert (into.get() == steps + peer).all()

    on_host = numpy.empty(count)
    world.Sendrecv(out, peer, recvbuf=on_host, source=peer)
    assert (on_host == steps + peer).all()

    world.Allreduce(out, into)
    assert (into.get() == 2 * steps + 1).all()

    window = MPI.Win.Create(into, comm=world)
    window.Fence()
    window.Put(out, peer)
    window.Fence()
    window.Free()
    assert (into.get() == steps + peer).all()

    world.Bcast(out, root=1)
    assert (out.get() == steps + 1).all()

print(f"rank {rank}: CuPy's arrays arrived")
