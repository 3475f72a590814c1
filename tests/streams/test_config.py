import pytest

from fusedet.core.errors import FusedetError
from fusedet.streams.config import read_streams

DOOR = '[streams.door]\nsource = "rtsp://me:s3cret@camera/live"\n'


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", shards=1):
        (path := tmp_path / "streams.toml").write_bytes(text.encode(encoding))
        return read_streams(path, ["yolo11n"], shards)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows(read, encoding):
    text = f'{DOOR}model = "yolo11n"\nfps = 5\nconf = 0.5\nclasses = ["Bär"]\n'
    (door,) = read(text.replace("\n", "\r\n"), encoding)
    assert (door.name, door.source, door.fps) == ("door", "rtsp://me:s3cret@camera/live", 5)
    assert door.params == {"conf": 0.5, "classes": ["Bär"]} and "s3cret" not in repr(door)


@pytest.mark.parametrize(
    ("written", "source"),
    [
        ("rtsp://me:${SECRET}@camera/a", "rtsp://me:p%40ss%2F%23@camera/a"),
        ("RTSP://me:${file:keys/door}@camera/a", "rtsp://me:a%20b@camera/a"),
        ("https://camera/a?token=${SECRET}", "https://camera/a?token=p%40ss%2F%23"),
        ("${ADDRESS}", "rtsp://me:p%40@camera:554/a"),
    ],
)
def test_secrets_come_from_variables_and_files(read, tmp_path, monkeypatch, written, source):
    monkeypatch.setenv("SECRET", "p@ss/#")
    monkeypatch.setenv("ADDRESS", "rtsp://me:p%40@camera:554/a")
    (tmp_path / "keys").mkdir()
    (tmp_path / "keys/door").write_text("a b\n")
    assert read(f'[streams.a]\nsource = "{written}"')[0].source == source


def test_streams_take_the_shards_in_turn(read):
    text = "".join(DOOR.replace("door", name) for name in "abcde")
    assert [each.shard for each in read(text, shards=3)] == [0, 1, 2, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no stream"),
        (DOOR.replace("streams.", "stream."), "'stream' is not a stream"),
        (DOOR.replace("[streams.door]", "[[streams]]"), "names no stream"),
        ('[streams]\ndoor = "rtsp://me:s3cret@camera"', "Make it a table"),
        (DOOR.replace('live"', "live"), "not valid TOML at line 2"),
        (DOOR + DOOR, "not valid TOML"),
        (DOOR + DOOR.partition("\n")[2], "not valid TOML"),
        (DOOR.replace("door", "10.0.0.5"), "Put a name that has a dot in quotes"),
        (DOOR.replace("door", '"a/b"'), "with no /"),
        (DOOR.replace("source", "url"), "no key 'url'. Use source, model, track"),
        ("[streams.door]\ntrack = true", "source: Field required"),
        (DOOR + 'track = "yes"', "track: Input should be a valid boolean"),
        (DOOR + "fps = 0", "fps: Input should be greater than 0"),
        (DOOR + "fps = nan", "fps: Input should be a finite number"),
        (DOOR + 'model = "best"', "'best' is not served. Add it with --model"),
        (DOOR.replace("rtsp://", "ftp://"), "must be a file, or start with one of rtsp://"),
        (DOOR.replace("rtsp://", ""), "is no file"),
        (DOOR.replace("s3cret", "s3cret#1"), "percent-encode it"),
        (DOOR.replace("me", "${NOT_SET_ANYWHERE}"), "variable NOT_SET_ANYWHERE is not set"),
        (DOOR.replace("me", "${file:missing.txt}"), "missing.txt"),
        (DOOR.replace("me", "${not a name}"), "Write a placeholder as"),
    ],
)
def test_a_mistake_is_named_and_the_password_is_not(read, text, message):
    with pytest.raises(FusedetError) as raised:
        read(text)
    assert message in str(raised.value) and "streams.toml" in str(raised.value)
    assert "s3cret" not in str(raised.value)
