"""Models, keys and streams change while the server runs."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

import fusedet
from fusedet.repository.files import sha256_of
from tests.support.backends import RUNTIMES, serving_arguments
from tests.support.images import encode, noise
from tests.support.networks import classifier, detector
from tests.support.server import (
    Server,
    assert_refused,
    eventually,
    read_to_end,
    request_bytes,
    run_fusedet,
)
from tests.support.squares import squares, write_squares

PNG, ADMIN = encode(noise()), {"Authorization": "Bearer admin"}
SWAPS = int(os.getenv("FUSEDET_TEST_SWAPS", "4"))


def version(tag):
    """A detector whose class names say which version answered."""
    return detector(names={index: f"{tag}{index}" for index in range(3)}).SerializeToString()


def put(folder, content, settings=""):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(content)
    (folder / "model.toml").write_text(f'source = "model.onnx"\n{settings}')
    return sha256_of(folder / "model.onnx")


def reload(server):
    def done():
        return sum("The reload is done" in line for line in server.log)

    before = done()
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: done() > before, 900)


def listing(server):
    return server.client.get("/v1/models").json()


def names(server):
    return [each["name"] for each in listing(server)["models"]]


def tag(server):
    return server.detect(PNG, conf=0, max_det=1)[0]["name"][:-1]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_swaps_under_load_fail_no_request_and_mix_up_no_answer(runtime, tmp_path):
    tags, stop, seen = {}, threading.Event(), set()
    for each in "ba":  # The server may not build, so each version needs its plan beforehand.
        tags[put(tmp_path / "m", version(each))] = each
        loading = serving_arguments(runtime, tmp_path)

    def load(server):
        with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
            while not stop.is_set():
                reply = client.post("/v1/detect?conf=0&max_det=2", files=[("file", PNG)] * 3)
                body = reply.raise_for_status().json()
                (own,) = {r["name"][0] for image in body["images"] for r in image["results"]}
                assert own == tags[body["metadata"]["sourceSha256"]]
                assert own == tags[reply.headers["X-Source-Sha256"]]
                client.get("/readyz").raise_for_status()
                seen.add(own)

    cause = "cut short" if runtime == "cpu" else "No stored engine fits"
    arguments = *loading, "--http-processes", 2, "--max-queue", 99
    with Server(*arguments) as server, ThreadPoolExecutor(3) as threads:
        loads, serving = [threads.submit(load, server) for _ in range(3)], "a"
        try:
            for swap in range(SWAPS):
                if is_broken := swap % 3 == 1:
                    put(tmp_path / "m", version("c")[:999])
                else:
                    serving = "ba"[serving == "b"]
                    put(tmp_path / "m", version(serving))
                reload(server)
                assert tag(server) == serving
                assert server.metric("model_load_failed", model="m") == is_broken
                errors = [each["error"] for each in listing(server)["failures"]]
                assert [cause in each for each in errors] == [True] * is_broken
        finally:
            stop.set()
        assert [each.result() for each in loads] == [None] * 3 and seen == {"a", "b"}
        eventually(lambda: len(server.children("inference")) == 1)
        assert server.metric("restarts_total") == 0


def test_a_slow_upload_is_answered_by_the_version_that_it_began_with(tmp_path):
    put(tmp_path / "m", version("a"))
    with Server("--model", tmp_path, "--backend", "cpu") as server, server.connect() as slow:
        head = request_bytes(PNG[:9], "/v1/detect?conf=0", len(PNG), "Connection: close\r\n")
        slow.sendall(head)
        put(tmp_path / "m", version("b"))
        reload(server)
        assert tag(server) == "b" and len(server.children("inference")) == 2
        slow.sendall(PNG[9:])
        assert b'"name":"a' in read_to_end(slow)
        eventually(lambda: len(server.children("inference")) == 1)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    put(folder / "models/m", version("m"))
    put(folder / "models/cut", version("c")[:999])
    put(folder / "models/typo", version("t"), "[defaults]\nconfidence = 1")
    (folder / "keys").write_text("first\n")
    write_squares(folder / "clip.mp4", [squares(index) for index in range(20)])
    (folder / "streams.toml").write_text('streams.one = {source="clip.mp4", loop=true, fps=5}\n')
    with Server(
        *("--model", folder / "models", "--backend", "cpu", "--keep-going", "--admin-key", "admin"),
        *("--api-key-file", folder / "keys", "--streams", folder / "streams.toml"),
    ) as server:
        server.client.headers["X-API-Key"], server.folder = "first", folder
        yield server


def test_keep_going_serves_the_rest(site):
    assert names(site) == ["m"] and site.metric("model_load_failed") == 2
    errors = {each["name"]: each["error"] for each in listing(site)["failures"]}
    assert "cut short" in errors["cut"] and "confidence" in errors["typo"]
    done = run_fusedet("serve", "--model", site.folder / "models", "--backend", "cpu", "--port", 0)
    assert done.returncode == 1 and "confidence" in done.stderr


def test_a_new_folder_does_not_take_the_default_route_and_a_checkpoint_is_not_opened(site):
    for name in ("cut", "typo"):
        shutil.rmtree(site.folder / "models" / name)
    put(site.folder / "models/a", version("a"))
    (folder := site.folder / "models/torch").mkdir()
    (folder / "best.pt").write_bytes(b"PK")
    (folder / "model.toml").write_text('source = "best.pt"')
    reload(site)
    assert (names(site), tag(site), listing(site)["defaultModel"]) == (["a", "m"], "m", "m")
    ((name, error),) = (each.values() for each in listing(site)["failures"])
    assert name == "torch" and "A reload does not open" in error
    assert site.client.post("/v1/models/a/detect", content=PNG).is_success
    eventually(lambda: site.metric("model_batch_size_count", model="a") == 1)
    assert site.metric("model_stage_seconds_count", model="a", stage="queue") == 1
    assert site.metric("batch_size_count") > 1
    shutil.rmtree(folder)


def test_tritons_client_unloads_and_loads(site):
    with triton.InferenceServerClient(f"127.0.0.1:{site.port}") as client:

        def states():
            index = client.get_model_repository_index({"X-API-Key": "first"})
            return {each["name"]: (each["state"], each["reason"]) for each in index}

        client.unload_model("m", ADMIN)
        assert states() == {"a": ("READY", ""), "m": ("UNAVAILABLE", "unloaded")}
        assert_refused(site.post(PNG), 404, "unknown_model", "'m'")
        reload(site)
        assert names(site) == ["a"]
        for call, message in (
            (lambda: client.unload_model("a", ADMIN), "only model"),
            (lambda: client.load_model("..", ADMIN), "no model|no route"),
            (lambda: client.load_model("yolo11n", ADMIN), "no model"),
            (lambda: client.load_model("m", ADMIN, config="{}"), "'config' is not supported"),
            (lambda: client.load_model("m", {"X-API-Key": "first"}), "admin key"),
        ):
            with pytest.raises(InferenceServerException, match=message):
                call()
        put(site.folder / "models/m", classifier().SerializeToString())
        with pytest.raises(InferenceServerException, match="m is not a detector"):
            client.load_model("m", ADMIN)
        put(site.folder / "models/m", version("n"))
        client.load_model("m", ADMIN)
        assert tag(site) == "n"


def test_a_process_that_restarts_loads_what_was_served(site):
    eventually(lambda: len(site.children("inference")) == 1)
    shutil.move(site.folder / "models", site.folder / "away")
    reload(site)
    assert site.metric("model_load_failed") >= 2
    site.children("inference")[0].kill()
    eventually(lambda: site.metric("restarts_total", process="inference") and site.is_ready())
    assert (names(site), tag(site)) == (["a", "m"], "n")
    shutil.move(site.folder / "away", site.folder / "models")


def test_streams_follow_their_file_and_their_model(site):
    def streams():
        return {e["name"]: e for e in site.client.get("/v1/streams").json()["streams"]}

    text, file = 'streams.{} = {{source="clip.mp4", loop=true, fps=5{}}}\n', "streams.toml"
    eventually(lambda: streams()["one"]["state"] == "live")
    frames = streams()["one"]["frames"]
    (site.folder / file).write_text(text.format("one", "") + text.format("two", ', classes="x0"'))
    reload(site)
    assert "no class 'x0'" in eventually(lambda: streams().get("two", {}).get("error"))
    assert streams()["one"]["frames"] >= frames
    sha256 = put(site.folder / "models/m", version("x"))
    (site.folder / file).write_text("")
    reload(site)
    assert site.logged("The earlier streams stay in force")
    eventually(lambda: streams()["two"]["state"] == "live")
    (site.folder / file).write_text(text.format("two", ', classes="x0"'))
    with site.client.stream("GET", "/v1/streams/one/events") as reply:
        lines = reply.iter_lines()
        assert sha256 in next(line for line in lines if line.startswith("data"))
        reload(site)
        list(lines)
    assert list(streams()) == ["two"] and site.metric("restarts_total", process="stream") == 0


def test_keys_follow_their_file_unless_it_is_empty(site):
    def statuses():
        get = site.client.get
        return [get("/v1/models", headers={"X-API-Key": k}).status_code for k in ("first", "next")]

    for text, expected in (("# none\n", [200, 401]), ("next\n", [401, 200])):
        (site.folder / "keys").write_text(text)
        reload(site)
        eventually(lambda expected=expected: statuses() == expected)
    site.children("http")[0].kill()
    eventually(lambda: site.logged("http process was killed") and site.is_ready())
    assert statuses() == [401, 200]


def test_watch_follows_kubernetes_link_swaps_and_waits_for_a_copy(tmp_path):
    put(tmp_path / "..1", version("a"))
    put(tmp_path / "..2", version("b"))
    (tmp_path / "..data").symlink_to("..1")
    for name in ("model.onnx", "model.toml"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    with Server("--model", tmp_path, "--backend", "cpu", "--watch") as server:
        reply = server.client.post(f"/v2/repository/models/{tmp_path.name}/load")
        assert reply.status_code == 403 and "--admin-key" in reply.json()["error"]
        (tmp_path / "..new").symlink_to("..2")
        (tmp_path / "..new").replace(tmp_path / "..data")
        eventually(lambda: tag(server) == "b")
        content = version("c")
        with open(tmp_path / "model.onnx", "wb", 0) as file:
            for at in range(0, len(content), step := len(content) // 12):
                file.write(content[at : at + step])
                threading.Event().wait(0.25)
        eventually(lambda: tag(server) == "c")
        assert not server.logged("cannot be loaded")


def test_default_model_must_be_a_served_detector(tmp_path):
    for name in "ab":
        put(tmp_path / name, version(name))
    arguments = "--model", tmp_path, "--backend", "cpu", "--default-model"
    assert "Use one of these: a, b" in run_fusedet("serve", "--port", 0, *arguments, "c").stderr
    with Server(*arguments, "b") as server, fusedet.Client(server.url) as client:
        assert tag(server) == "b" and client.class_names[0] == "b0"
