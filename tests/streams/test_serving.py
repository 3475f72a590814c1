"""One server with many cameras. The tests share it, and the last one stops it."""

import itertools
import json
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import numpy as np
import pytest

import fusedet
from tests.support.cameras import PASSWORD, RATE, Camera, mediamtx, web_camera
from tests.support.data import ROOT
from tests.support.images import encode, opened
from tests.support.manual import blocks
from tests.support.networks import classifier, saved
from tests.support.server import Server, assert_refused, environment, eventually
from tests.support.squares import red_left, square_finder, squares, write_squares

KEY = "key"
ODD_NAME = "<b>Hof & Tür 100%?"
STREAMS = """
[streams.door]
source = "rtsp://viewer:${{CAMERA_PASSWORD}}@{hosts.rtsp}/door"
track = true
[streams.flaky]
source = "rtsp://viewer:${{file:password.txt}}@{hosts.rtsp}/flaky"
track = true
timeout = 2
[streams.locked]
source = "rtsp://viewer:wrong-s3cret@{hosts.rtsp}/door"
[streams.hls]
source = "http://viewer:${{CAMERA_PASSWORD}}@{hosts.hls}/door/index.m3u8"
timeout = 30
fps = 2
[streams.rtmp]
source = "rtmp://{hosts.rtmp}/door?user=viewer&pass=${{CAMERA_PASSWORD}}"
fps = 2
[streams.mjpeg]
source = "{web.url}/video"
classes = "green"
[streams.text]
source = "{web.url}/text?token=s3cret"
[streams."{name}"]
source = "clip.mp4"
loop = true
fps = 5
[streams.once]
source = "clip.mp4"
[streams.labels]
source = "clip.mp4"
model = "labels"
loop = true
fps = 1
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    write_squares(folder / "clip.mp4", [squares(index) for index in range(40)], bf="2")
    (folder / "password.txt").write_text(f"{PASSWORD}\r\n")
    models = saved(square_finder(), folder, "squares"), saved(classifier(), folder, "labels")
    with ExitStack() as stack:
        hosts = stack.enter_context(mediamtx(folder))
        web = stack.enter_context(web_camera({"/text?token=s3cret": b"<html>Log in</html>"}))
        stack.enter_context(Camera(f"rtsp://{hosts.rtsp}/door"))
        flaky = stack.enter_context(Camera(f"rtsp://{hosts.rtsp}/flaky"))
        (folder / "streams.toml").write_text(STREAMS.format(hosts=hosts, web=web, name=ODD_NAME))
        server = Server(
            *("--model", models[0], "--model", models[1], "--backend", "cpu", "--api-key", KEY),
            *("--streams", folder / "streams.toml", "--log-level", "debug"),
            CAMERA_PASSWORD=PASSWORD,
        )
        stack.enter_context(server).client.headers["X-API-Key"] = KEY
        yield SimpleNamespace(server=server, web=web, flaky=flaky)


@pytest.fixture
def server(site):
    return site.server


def states(server):
    return {each["name"]: each for each in server.client.get("/v1/streams").json()["streams"]}


def wait_for(server, name, **expected):
    def status():
        time.sleep(0.1)
        return (own := states(server)[name]).items() >= expected.items() and own

    return eventually(status)


def route(name, ending):
    return f"/v1/streams/{quote(name, safe='')}/{ending}"


@contextmanager
def listening(server, name):
    with server.client.stream("GET", route(name, "events")) as reply:
        assert (reply.status_code, reply.headers["content-type"]) == (200, "text/event-stream")
        yield (json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: "))


def events_of(server, name, count):
    wait_for(server, name, state="live")
    with listening(server, name) as events:
        return list(itertools.islice(events, count))


def found(event):
    return {each["name"]: each for each in event["results"]}


def test_an_rtsp_camera_gives_an_event_with_tracks_for_each_frame(server):
    events = events_of(server, "door", 12)
    frames, times = (np.array([event[key] for event in events]) for key in ("frame", "time"))
    np.testing.assert_allclose(np.diff(times), np.diff(frames) / RATE, atol=1e-3)
    assert np.median(np.diff(frames)) == 1 and 0 < time.time() - events[-1]["timestamp"] < 30
    for event in events:
        assert (event["stream"], event["shape"]) == ("door", [64, 64])
        corners = list(found(event)["green"]["box"].values())
        assert corners == pytest.approx([24, 40, 40, 56], abs=0.5)
    assert len({(r["name"], r["track_id"]) for event in events for r in event["results"]}) == 2
    status = wait_for(server, "door", model="squares", track=True, error=None, shape=[64, 64])
    assert status["reconnections"] == 0


@pytest.mark.parametrize("name", ["hls", "rtmp"])
def test_other_protocols(server, name):
    first, second = events_of(server, name, 2)
    assert second["frame"] > first["frame"] and found(second).keys() == {"red", "green"}
    assert "track_id" not in second["results"][0]


def test_mjpeg_is_timed_by_the_clock_and_takes_the_models_parameters(server):
    first, *_, last = events_of(server, "mjpeg", 5)
    elapsed = last["timestamp"] - first["timestamp"]
    assert last["time"] - first["time"] == pytest.approx(elapsed, abs=0.05)
    assert found(last).keys() == {"green"}


def test_a_file_loops_at_its_own_pace_and_fps_picks_its_frames(server):
    events = events_of(server, ODD_NAME, 10)
    for event in events:  # The boxes are those of the frame that the event names.
        assert found(event)["red"]["box"]["x1"] == pytest.approx(red_left(event["frame"]), abs=1)
    first, last = events[0], events[-1]
    assert np.median(np.diff([event["frame"] for event in events])) == 5
    assert last["frame"] // 40 > first["frame"] // 40
    assert last["timestamp"] - first["timestamp"] > 1.4


def test_a_file_that_has_ended_keeps_its_last_frame(server):
    status = wait_for(server, "once", state="ended")
    assert status["frames"] + status["dropped"] == 40
    assert server.client.get(route("once", "events")).status_code == 204
    assert server.client.get(route("once", "snapshot")).is_success
    assert not any(s.labels.get("stream") == "once" and "_up" in s.name for s in server.samples())


def test_a_classifier(server):
    (event,) = events_of(server, "labels", 1)
    assert event["results"][0].keys() == {"class", "name", "confidence"}
    assert opened(server.client.get(route("labels", "snapshot")).content).size == (64, 64)


def test_a_snapshot_has_the_boxes(server):
    wait_for(server, "mjpeg", state="live")
    pixels = np.asarray(opened(server.client.get(route("mjpeg", "snapshot")).content))
    assert pixels[48, 32, 1] > 150 > pixels[48, 32, 0]  # the green square
    assert pixels[48, 24, 2] > 150  # its outline, which is pink
    small = server.client.get(route("mjpeg", "snapshot"), params={"width": 32})
    assert opened(small.content).size == (32, 32)


def test_bad_requests(server):
    get = server.client.get
    for ending in ("events", "snapshot"):
        assert_refused(get(route("window", ending)), 404, "unknown_stream", "'window'")
    assert_refused(get(route("locked", "snapshot")), 503, "no_frame")
    assert_refused(get(route("door", "snapshot?width=0")), 400, "invalid_parameter", "width")
    assert_refused(get(route("door", "snapshot?source=x")), 400, "invalid_parameter", "source")
    assert server.client.head(route("door", "events")).status_code == 200
    for path in ("/v1/streams", route("door", "events"), route("door", "snapshot")):
        assert_refused(httpx.get(server.url + path, trust_env=False), 401, "unauthorized")


def test_the_client_iterates_events(server):
    with fusedet.Client(server.url, api_key=KEY) as client:
        first, second = itertools.islice(client.events("door"), 2)
        assert second.frame > first.frame and second.time > first.time
        assert second.detections.names == ["red", "green"]
        assert second.detections.track_ids.tolist() == first.detections.track_ids.tolist()
        assert next(client.events(ODD_NAME)).detections.track_ids is None
        wait_for(server, "once", state="ended")
        assert not list(client.events("once"))
        with pytest.raises(fusedet.Refusal, match="no stream 'window'"):
            next(client.events("window"))
        with pytest.raises(fusedet.FusedetError, match="gives no boxes"):
            next(client.events("labels"))


def test_the_manuals_python_example(server, capsys):
    (script,) = blocks(ROOT / "docs/streams.md", "python")
    script = script.replace('"http://127.0.0.1:8000"', f"{server.url!r}, api_key={KEY!r}")
    exec(script.replace("person", "red"), {})
    assert re.search(r"at the door: \[\d+ \d+\]", capsys.readouterr().out)


def test_the_example_counts_crossings_in_both_directions(server):
    pytest.importorskip("supervision")
    command = [sys.executable, ROOT / "examples/count_crossings.py", server.url, "door"]
    variables, line = environment(FUSEDET_API_KEY=KEY), ["32", "0", "32", "30"]
    with subprocess.Popen(command + line, env=variables, stdout=subprocess.PIPE) as counter:
        _, second = itertools.islice(counter.stdout, 2)
        counter.kill()
    assert second.endswith(b"s: 1 in, 1 out\n")


def test_the_page_shows_the_cameras(server):
    from tests.support.browser import chromium, expect, snap, visits

    with chromium() as browser, visits(browser) as visit:
        page = visit(server)
        page.get_by_label("This server needs an API key").fill(KEY)
        page.keyboard.press("Enter")
        expect(picture := page.get_by_alt_text("Camera door")).to_be_visible()
        expect(picture).not_to_have_attribute("src", picture.get_attribute("src"))
        expect(page.locator("figure", has_text=ODD_NAME)).to_contain_text("frames a second")
        expect(page.locator("figure", has_text="locked")).to_contain_text("Check the user name")
        expect(page.get_by_alt_text("Camera locked")).to_be_hidden()
        snap(page, "cameras")


def test_a_camera_that_misbehaves_is_retried_and_troubles_no_other(site, server):
    camera, seen = site.flaky, []

    def watch(size):
        """Long enough for the back-off to start afresh. Returns the green square's id."""
        start = time.time()
        fresh = (e for e in events if e["timestamp"] > start and e["shape"] == [size, size])
        seen.extend(itertools.islice(fresh, RATE + 2))
        green = found(seen[-1])["green"]
        assert green["box"]["x1"] == pytest.approx(24 * size / 64, abs=1)
        return green["track_id"]

    with listening(server, "flaky") as events:
        ids = [watch(64)]
        camera.size = 128
        ids.append(watch(128))
        for mode, cause in (("silence", "no video"), ("garbage", "can be decoded")):
            camera.mode = mode
            assert cause in wait_for(server, "flaky", state="reconnecting")["error"]
            assert_refused(server.client.get(route("flaky", "snapshot")), 503, "no_frame")
            assert server.metric("stream_up", stream="flaky") == 0 and server.is_ready()
            camera.mode = "video"
            ids.append(watch(128))
        camera.stop()
        eventually(lambda: server.logged(r'ended the stream.*"flaky"'))
        camera.start()
        ids.append(watch(128))
    camera.stop()
    assert ids == sorted(set(ids))
    for key in ("frame", "time"):
        assert (np.diff([event[key] for event in seen]) > 0).all()
    assert server.metric("stream_reconnections_total", stream="flaky") >= 3
    assert server.metric("stream_reconnections_total", stream="door") == 0


def test_the_waits_between_attempts_grow_and_the_log_does_not(site, server):
    def attempts():
        return [moment for path, moment in site.web.visits if path.startswith("/text")]

    eventually(lambda: len(attempts()) >= 5)
    assert (np.diff(attempts())[:4] > [0.3, 0.7, 1.4, 2.9]).all()
    warnings = [e for e in server.events() if e.get("stream") == "text" and e["level"] == "warning"]
    assert len(warnings) == 1


def test_no_password_is_shown(server):
    error = wait_for(server, "locked", state="reconnecting")["error"]
    assert "401" in error and "Check the user name and the password" in error
    texts = [server.client.get(path).text for path in ("/v1/streams", "/metrics", "/openapi.json")]
    commands = [word for child in server.children() for word in child.cmdline()]
    assert "s3cret" not in "".join([*texts, *server.log, *commands])


def test_requests_and_streams_both_go_on(server):
    images = [encode(squares(0))] * 16
    with ThreadPoolExecutor(2) as threads, listening(server, "door") as events:
        frames = threads.submit(list, itertools.islice(events, 3))
        replies = 0
        while not frames.done():
            assert len(server.detect_all(images)) == 16
            replies += 1
    assert len(frames.result()) == 3 and replies


def test_frames_are_dropped_and_counted_while_the_model_is_stuck(server):
    (inference,) = server.children("inference")
    with listening(server, "door") as events:
        first, dropped = next(events), server.metric("stream_dropped_frames_total", stream="door")
        inference.suspend()
        time.sleep(1.5)
        resumed = time.time()
        inference.resume()
        seen = [first]
        while seen[-1]["timestamp"] < resumed:
            seen.append(next(events))
    missing = seen[-1]["frame"] - first["frame"] + 1 - len(seen)
    assert missing >= RATE - 2
    eventually(lambda: states(server)["door"]["dropped"] >= dropped + missing)


@pytest.mark.parametrize("role", ["inference", "stream", "http"])
def test_events_go_on_after_a_process_is_killed(server, role):
    with fusedet.Client(server.url, api_key=KEY) as client:
        next(events := client.events("door"))
        (victim,) = server.children(role)
        victim.kill()
        if role == "stream":
            assert "stream process" in wait_for(server, "door", state="reconnecting")["error"]
            assert server.is_ready()
        eventually(lambda: not victim.is_running())
        ended = time.time()
        assert len(next(event for event in events if event.timestamp > ended).detections) == 2
    server.wait_until_ready()
    eventually(lambda: server.metric("restarts_total", process=role) == 1)
    assert states(server)["door"]["reconnections"] == 0


def test_sigterm_ends_event_streams_cleanly(server):
    wait_for(server, "door", state="live")
    with listening(server, "door") as live, listening(server, "locked") as silent:
        next(live)
        server.process.send_signal(signal.SIGTERM)
        assert len(list(live)) < 20 * RATE and not list(silent)  # httpx raises for a cut.
    assert server.wait() == 0
    assert not [each for each in server.events() if "trace" in each]
