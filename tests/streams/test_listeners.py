"""A reader that is slow loses events, and holds up nobody."""

import asyncio
import json
import socket
from types import SimpleNamespace

from fusedet.server.http.streams import Streams
from fusedet.streams.outputs import Outputs, Shown

SHOWN = Shown(SimpleNamespace(to_json=lambda _: "x" * 10_000), None, SimpleNamespace(shape=(1, 1)))


def test_a_slow_client_gets_the_newest_events_and_a_quick_one_gets_all():
    async def run():
        outputs, asked = Outputs(), []
        streams = Streams(SimpleNamespace(send=lambda _, ends, name: asked.extend(ends)))
        streams.reports["door"] = {"state": "live"}
        frozen_process, end = socket.socketpair()
        await outputs.add_listener(end)
        with frozen_process, streams.listen("door") as quick, streams.listen("door") as slow:
            await asyncio.sleep(0.01)
            (descriptor,) = asked  # one for both clients
            await outputs.add_listener(socket.socket(fileno=descriptor))
            for frame in range(500):
                outputs.publish(SHOWN, frame=frame)
                assert [json.loads(each)["frame"] for each in await quick.take()] == [frame]
            assert [json.loads(each)["frame"] for each in await slow.take()] == [*range(372, 500)]
            outputs.end()
            frozen_process.setblocking(False)
            reader, _writer = await asyncio.open_unix_connection(sock=frozen_process)
            assert 1e6 < len(held := await reader.read()) < 2e6 and held.endswith(b"}\n")

    asyncio.run(asyncio.wait_for(run(), 60))
