"""Runs MPI collectives on 1 MiB buffers, and checks every element."""
from array import array

from mpi4py import MPI

COUNT = 1 << 17
world = MPI.COMM_WORLD
ranks = range(world.size)


def numbers(first, step=1):
    return array("q", range(first, first + COUNT * step, step))


def block(sender, receiver):
    return numbers((sender * world.size + receiver) * COUNT)


total = numbers(0)
world.Allreduce(numbers(world.rank), total)
assert total == numbers(sum(ranks), world.size)

gathered = numbers(0) * world.size
world.Alltoall(sum((block(world.rank, rank) for rank in ranks), array("q")), gathered)
assert gathered == sum((block(rank, world.rank) for rank in ranks), array("q"))

world.Barrier()
if world.rank == 0:
    print(world.size, "ranks agree")
