"""Files whose pixels are whole but whose metadata or ending is not, rebuilt so that a decoder takes them."""

import re
import zlib
from collections.abc import Iterator

_JPEG_END, _PNG_START = b"\xff\xd9", b"\x89PNG\r\n\x1a\n"
_SEGMENT = re.compile(rb"\xff([^\x00\xff\xd0-\xd9])(..)", re.DOTALL)
_NEEDED = {0xE1: b"Exif\0\0", 0xE2: b"ICC_PROFILE\0", 0xEE: b"Adobe"}  # orientation and colours
_AFTER_SCAN = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")
_AFTER_SCANS = re.compile(rb"\xff[^\x00\xff\xd0-\xd7\xc4\xda\xdd]")  # tables lie between progressive scans
_PNG_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT")


def rebuilt(content: bytes) -> list[bytes]:
    """Versions of a JPEG or PNG file that all decode to the same pixels if, and only if, none is missing.

    A JPEG decoder paints what is missing grey. So one version has filler before its end marker, which is
    read only if the picture needs more data than the file has.
    """
    if content.startswith(_PNG_START):
        return [b"".join([_PNG_START, *_png_chunks(content)])]
    if content.startswith(b"\xff\xd8") and (body := b"".join(_jpeg_parts(content))):
        return [b"\xff\xd8" + body + filler + _JPEG_END for filler in (b"", b"\xa5" * 64)]
    return []


def _jpeg_parts(content: bytes) -> Iterator[bytes]:
    place, progressive = 2, False
    while segment := _SEGMENT.search(content, place):
        marker, place = segment[1][0], segment.start() + 2 + max(2, int.from_bytes(segment[2], "big"))
        data, progressive = content[segment.end() : place], progressive or marker == 0xC2
        if marker < 0xE0 or (marker in _NEEDED and data.startswith(_NEEDED[marker]) and len(data) >= 12):
            yield content[segment.start() : place]
        if marker == 0xDA:
            end = (_AFTER_SCANS if progressive else _AFTER_SCAN).search(content, place)
            yield content[place : end.start() if end else None].rstrip(b"\xff")
            return


def _png_chunks(content: bytes) -> Iterator[bytes]:
    place = len(_PNG_START)
    while place < len(content):
        end = place + 12 + int.from_bytes(content[place : place + 4], "big")
        chunk, place = content[place:end], end
        sound = zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:], "big")
        if chunk[4:8] in _PNG_CHUNKS and (sound or chunk[4:8] != b"eXIf"):
            yield chunk
