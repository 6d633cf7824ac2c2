"""Which group of devices runs which cells, and what that will cost."""

from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import NamedTuple

from attent_jax.commands.grids.cells import Cell
from attent_jax.commands.grids.groups import images_in
from attent_jax.models.vit.config import ViTConfig

_BACKWARD_PASS = 1.5  # forward passes
_REQUESTS_A_CELL = 60  # to a bucket's --out, as benchmarks/buckets.py counts them
_MOST_UNEVEN = 2


class Work(NamedTuple):
    method: Hashable
    model: Hashable  # with all else that changes the compiled step
    images: int
    steps: int
    cost: float
    requests: int

    @property
    def program(self) -> Hashable:
        return self.method, self.model


def work_of(cell: Cell) -> Work:
    settings, images = cell.settings, images_in(cell)
    choice, config = cell.plan.choice, cell.plan.checkpoint.config
    dataset, compute = cell.plan.images.datasets[0], settings.compute
    is_vit = isinstance(config, ViTConfig)
    size = config.depth * config.tokens * config.width**2 if is_vit else 8000 * config.image_size**2  # type: ignore[union-attr]
    passes = 1 + _BACKWARD_PASS * bool(choice.settings.params) + 2 * settings.scoring.reconstruction
    reads = images * (dataset.in_bucket and dataset.layout not in ("CIFAR-C", ".npz"))
    return Work(
        choice.program,
        (config, dataset.class_subset, compute, settings.scoring.reconstruction),
        images,
        -(-images // compute.batch_size),
        images * passes * size,
        reads + _REQUESTS_A_CELL * settings.out.startswith("gs://"),
    )


def _cut(work: Sequence[Work], cells: Sequence[int], groups: int) -> list[list[int]]:
    """Lines the cells up by their programs, and cuts the line into stretches of equal cost."""
    methods = {x: n for n, x in enumerate(dict.fromkeys(each.method for each in work))}
    models = {x: n for n, x in enumerate(dict.fromkeys(each.model for each in work))}
    line = sorted(cells, key=lambda n: (methods[work[n].method], models[work[n].model]))
    ends, shares = (
        list(accumulate(work[n].cost for n in line)),
        [list[int]() for _ in range(groups)],
    )
    for cell, end in zip(line, ends, strict=True):
        shares[int((end - work[cell].cost / 2) / ends[-1] * groups)].append(cell)
    return shares


def deal(work: Sequence[Work], finished: Sequence[bool], groups: int) -> list[list[int]]:
    """Returns the places of the cells that each group has left to run.

    A group keeps the cells that it had at the first start, whose programs it has compiled, unless
    that leaves the work far too uneven.
    """

    def longest(shares: list[list[int]]) -> float:
        return max(sum(work[n].cost for n in share) for share in shares)

    kept = [[n for n in share if not finished[n]] for share in _cut(work, range(len(work)), groups)]
    anew = _cut(work, [n for n, done in enumerate(finished) if not done], groups)
    return anew if longest(kept) > _MOST_UNEVEN * longest(anew) else kept


def describe_plan(work: Sequence[Work], shares: Sequence[Sequence[int]], hosts: int) -> list[str]:
    each = len(shares) // hosts
    by_host = [shares[host * each :][:each] for host in range(hosts)]
    steps = [sum(work[n].steps for share in own for n in share) for own in by_host]
    programs = [sum(len({work[n].program for n in share}) for share in own) for own in by_host]
    costs = [sum(work[n].cost for n in share) for share in shares]
    requests = sum(work[n].requests for share in shares for n in share)
    busiest = max(costs) * len(costs) / (sum(costs) or 1)
    return [
        f"On {hosts} host(s) that is {sum(steps):,} steps, and up to {max(steps):,} on one.",
        f"It takes {sum(programs)} compilations, and up to {max(programs)} on one host.",
        f"The busiest devices have {busiest:.2f} times the mean work.",
        f"The cells make about {requests:,} requests to buckets.",
    ]
