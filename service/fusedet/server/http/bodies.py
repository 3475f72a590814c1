"""Finds the images and fields in a request's body: raw, multipart or JSON."""

import base64
import binascii
import logging
import re
from dataclasses import dataclass, field
from typing import Any

import orjson
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from fusedet.core.errors import Refusal, quoted

logging.getLogger("python_multipart").disabled = True  # Its errors go to the client.
logging.getLogger("python_multipart.multipart").disabled = True
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s{0,64}\{")
_MAX_FIELDS, _MAX_FIELD_BYTES, _MAX_JSON_VALUES = 256, 64 << 10, 20_000
_HOW_TO_SEND = (
    'Send it as the body, as a multipart part named "{}", or as base64 in JSON\'s "image".'
)


@dataclass
class Upload:
    images: list[bytes] = field(default_factory=list)
    fields: list[tuple[str, Any]] = field(default_factory=list)


def is_raw(body: bytes) -> bool:
    """Whether the body is an image file itself, and not a multipart form or JSON."""
    return not (body.startswith((b"--", b"\r\n--")) or _JSON_START.match(body))


def parse_body(body: bytes, content_type: bytes, max_images: int, part: str = "file") -> Upload:
    """Detects the format from the bytes, since clients often send a wrong Content-Type."""
    if is_raw(body):
        upload = Upload([body] if body else [])
    elif start := _JSON_START.match(body):
        upload = _parse_json(body, start.end() - 1, max_images)
    else:
        upload = _Form(max_images, part).parse(body, content_type)
    return require_images(upload, part)


def require_images(upload: Upload, part: str = "file") -> Upload:
    if not upload.images:
        raise Refusal("no_image", f"The request has no image. {_HOW_TO_SEND.format(part)}")
    if not all(upload.images):
        raise Refusal("no_image", f"Image {upload.images.index(b'') + 1} is empty. Send its bytes.")
    return upload


def check_count(images: int, limit: int) -> None:
    if images > limit:
        raise Refusal(
            "too_many_images", f"A request may have {limit} images (--max-images). Split it."
        )


def _parse_json(body: bytes, start: int, max_images: int) -> Upload:
    # Tiny values take many times their size once parsed.
    if body.count(b",") + body.count(b"[") > _MAX_JSON_VALUES:
        raise Refusal("malformed_body", "The JSON has too many values. Send images as base64 text.")
    try:
        values = orjson.loads(memoryview(body)[start:])
    except orjson.JSONDecodeError as error:
        raise Refusal("malformed_body", f"The body is not valid JSON: {error}.") from None
    texts = []
    for key in ("image", "images"):
        given = values.pop(key, [])
        texts += given if isinstance(given, list) else [given]
    check_count(len(texts), max_images)
    return Upload([from_base64(text) for text in texts], list(values.items()))


def from_base64(text: object) -> bytes:
    if not isinstance(text, str):
        raise Refusal("malformed_body", "An image in JSON must be text: base64, or a data URL.")
    if text.startswith("data:"):
        text = text.partition(",")[2]
    elif "://" in text[:16]:
        raise Refusal("malformed_body", "fusedet fetches no URL. Send the image itself.")
    try:
        encoded = text.encode("ascii").translate(None, b" \t\r\n=")
        return base64.b64decode(encoded + b"=" * (-len(encoded) % 4), b"-_", validate=True)
    except (UnicodeError, binascii.Error):
        raise Refusal(
            "malformed_body", f"{quoted(text[:80])} is not base64. Encode the file's bytes."
        ) from None


class _Form:
    """Parses a multipart body in memory. Starlette's parser would spool large parts to disk."""

    def __init__(self, max_images: int, part: str) -> None:
        self._part = part
        self._upload, self._max_images, self._ended = Upload(), max_images, False
        self._headers = bytearray()
        self._chunks: list[bytes] = []

    def parse(self, body: bytes, content_type: bytes) -> Upload:
        first_line = body[:256].lstrip().partition(b"\r\n")[0][2:]
        try:
            boundary = parse_options_header(content_type)[1].get(b"boundary") or first_line
            parser = MultipartParser(
                boundary,
                {
                    "on_header_field": self._add_to_headers,
                    "on_header_value": self._add_to_headers,
                    "on_header_end": lambda: self._add_to_headers(b"\n", 0, 1),
                    "on_part_data": lambda data, start, end: self._chunks.append(data[start:end]),
                    "on_part_end": self._end_part,
                    "on_end": self._end,
                },
            )
            parser.write(body)
        except (FormParserError, ValueError) as error:
            raise Refusal(
                "malformed_body", f"The multipart body cannot be read: {error}."
            ) from None
        if not self._ended:
            raise Refusal(
                "malformed_body", "The multipart body is cut short. End it with its boundary."
            )
        return self._upload

    def _add_to_headers(self, data: bytes, start: int, end: int) -> None:
        self._headers += data[start:end]
        if len(self._headers) > _MAX_FIELD_BYTES:
            raise ValueError("a part's headers are too long")

    def _end_part(self) -> None:
        found = re.search(rb"(?im)^content-disposition(.*)$", self._headers)
        options = parse_options_header(bytes(found[1]) if found else b"")[1]
        name, data = options.get(b"name", b"").decode(errors="replace"), b"".join(self._chunks)
        self._headers, self._chunks = bytearray(), []
        if name == self._part:
            self._upload.images.append(data)
            check_count(len(self._upload.images), self._max_images)
        elif options.get(b"filename") or len(data) > _MAX_FIELD_BYTES:
            raise Refusal(
                "malformed_body",
                f'A file is in the part {quoted(name)}. Name that part "{self._part}".',
            )
        elif len(self._upload.fields) >= _MAX_FIELDS:
            raise ValueError("it has too many fields")
        else:
            self._upload.fields.append((name, data.decode(errors="replace")))

    def _end(self) -> None:
        self._ended = True
