import hashlib
import io

import pytest

from fusedet.core.errors import FusedetError
from fusedet.toolchain import headers
from fusedet.toolchain.headers import find_headers, headers_major, tarfile
from tests.support.mirror import mirror_of


def files_of(major):
    name = "NV_TENSORRT_MAJOR" if major < 10 else "TRT_MAJOR_ENTERPRISE"
    return {"NvInferVersion.h": f"#define {name} {major}\n", "NvInferRuntime.h": "// runtime\n"}


def folder_of(parent, major):
    (folder := parent / f"trt{major}/include").mkdir(parents=True)
    for name, text in files_of(major).items():
        (folder / name).write_text(text)
    return folder


def deb(compression):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=f"w:{compression}") as archive:
        for name, text in (files_of(10) | {"copyright": "licence"}).items():
            member = tarfile.TarInfo(f"./usr/include/x86_64-linux-gnu/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    members = {"debian-binary": b"2.0\n", "control.tar.gz": b"odd"}
    members[f"data.tar.{compression}"] = data.getvalue()
    return b"!<arch>\n" + b"".join(
        f"{name:48}{len(content):<10}`\n".encode() + content + b"\n" * (len(content) % 2)
        for name, content in members.items()
    )


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Makes these bytes NVIDIA's package, and lets the mirror send `sent` for it, once."""
    replies = []

    def publish(package, sent=None):
        monkeypatch.setattr(headers, "_PACKAGE_SHA256", hashlib.sha256(package).hexdigest())
        replies.append(sent or package)

    with mirror_of(headers._PACKAGE, replies) as url:
        monkeypatch.setenv("FUSEDET_HEADERS_URL", f"{url}/")
        monkeypatch.setenv("FUSEDET_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(headers, "_SYSTEM_FOLDERS", ())
        yield publish


@pytest.mark.parametrize("compression", ["xz", "zst"])
def test_the_package_is_downloaded_once_and_serves_10_and_11(compression, publish):
    publish(deb(compression))
    folder = find_headers(None, 11)
    assert {each.name: each.read_text() for each in folder.iterdir()} == files_of(10)
    assert find_headers(None, 10) == folder


def test_the_root_comes_first_and_then_the_system(publish, tmp_path, monkeypatch):
    old, new, system = (folder_of(tmp_path, major) for major in (8, 11, 10))
    monkeypatch.setattr(headers, "_SYSTEM_FOLDERS", (tmp_path, old, system))
    assert find_headers(new.parent, 10) == find_headers(new, None) == new
    assert find_headers(None, 11) == find_headers(old.parent, 11) == system
    assert headers_major(find_headers(None, 8)) == 8


def test_another_package_is_refused_and_nothing_is_kept(publish, tmp_path):
    publish(deb("xz"), sent=deb("zst"))
    with pytest.raises(FusedetError, match=r"SHA-256 differs.*TensorRT_ROOT"):
        find_headers(None, 10)
    with pytest.raises(FusedetError, match=r"404.*FUSEDET_HEADERS_URL"):
        find_headers(None, 10)
    assert not list(tmp_path.rglob("*.h"))


def test_the_package_is_not_for_tensorrt_8(publish):
    publish(deb("xz"))
    with pytest.raises(FusedetError, match=r"TensorRT 8's headers were not found.*TensorRT_ROOT"):
        find_headers(None, 8)


def test_a_root_with_no_headers_is_a_mistake(publish, tmp_path):
    with pytest.raises(FusedetError, match="Correct TensorRT_ROOT"):
        find_headers(tmp_path, 10)
