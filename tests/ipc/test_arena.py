import asyncio

import numpy as np

from fusedet.ipc.arena import Arena, create_shared_memory


def test_the_arena_never_overlaps_and_loses_nothing_to_cancellations():
    async def scenario():
        arena, random = Arena(create_shared_memory(1 << 20)), np.random.default_rng(0)

        async def hold(mark, size):
            region = await arena.allocate(size)
            try:
                arena.memory[region.offset : region.offset + size] = bytes([mark]) * size
                await asyncio.sleep(0.001)
                assert arena.memory[region.offset : region.offset + size] == bytes([mark]) * size
            finally:
                arena.free(region)

        tasks = [
            asyncio.create_task(hold(mark, int(random.integers(1, 500_000)))) for mark in range(200)
        ]
        for task in tasks[::3]:
            await asyncio.sleep(0.001)
            task.cancel()
        await asyncio.wait_for(asyncio.gather(*tasks[1::3], *tasks[2::3]), 30)
        return await asyncio.wait_for(arena.allocate(1 << 20), 30)

    assert asyncio.run(scenario()) == (0, 1 << 20)
