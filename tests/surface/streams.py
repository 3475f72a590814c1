"""The keys of streams.toml, and the routes of a server that has streams."""

import json

from tests.support.server import eventually
from tests.support.squares import squares, write_squares
from tests.surface.routes import reply_facts, without_key
from tests.surface.values import fields

_DOOR = """source = "clip.mp4"
model = "detector"
track = true
fps = 2
loop = true
timeout = 60
conf = 0.01
"""
_ROUTES = ("/v1/streams", "/v1/streams/door/snapshot")
_BAD_ROUTES = ("/v1/streams/unknown/events", "/v1/streams/other/events")


def stream_options(folder):
    """`door` is this server's, and `other` is another shard's."""
    write_squares(folder / "clip.mp4", [squares(index) for index in range(25)])
    (file := folder / "streams.toml").write_text(f"[streams.door]\n{_DOOR}[streams.other]\n{_DOOR}")
    return ["--streams", file, "--shards", 2]


def stream_facts(client):
    eventually(lambda: client.get("/v1/streams").json()["streams"][0]["state"] == "live")
    yield from (f"streams.toml: key {line.split()[0]}" for line in _DOOR.splitlines())
    for path in _ROUTES:
        yield from reply_facts(f"route GET {path}", client.get(path))
    for path in _BAD_ROUTES:
        yield from reply_facts(f"error GET {path}", client.get(path))
    with client.stream("GET", events := "/v1/streams/door/events") as reply:
        yield from reply_facts(f"route GET {events}", reply)
        line = next(each for each in reply.iter_lines() if each.startswith("data: "))
    yield from (f"event of GET {events}: {fact}" for fact in fields(json.loads(line[6:])))
    for path in (*_ROUTES, events):
        yield f"route GET {path}: status {without_key(client, 'GET', path).status_code} with no key"
