"""The descriptions that a photo holds within itself, which one in a sidecar would hide."""

import re
from collections.abc import Iterator

from PIL import ExifTags, ImageFile, IptcImagePlugin

from runtime.folders.xmp_packet import Packet
from runtime.images.budget import BUDGET, decoding_bytes
from runtime.images.decoding import identify
from runtime.images.sources import reported

_IPTC_CAPTION = (2, 120)
# What cameras and encoders put in the field.
_BOILERPLATE = re.compile(
    r"[A-Z ]*DIGITAL (STILL )?CAMERA|SONY DSC|MINOLTA DSC|SAMSUNG( CSC| CAMERA PICTURES)?|<[^<>]*Samsung[^<>]*>"
    r"|Exif_JPEG_\w+|DCIM[\\/].*|default|dav|cof"
)


def has_description(path: str) -> bool:
    """In XMP, EXIF, IPTC or a PNG's text. Raises `ImageError` if the metadata cannot be read."""
    with reported(), open(path, "rb") as file:
        image = identify(file)
        if image.format == "PNG":  # its metadata may follow its pixels
            with BUDGET.holding(decoding_bytes(image, 0, 0)):
                image.load()
        texts = (text.decode(errors="replace") if isinstance(text, bytes) else text for text in _texts(image))
        stripped = (text.replace("\0", "").strip() for text in texts if isinstance(text, str))
        return any(text and not _BOILERPLATE.fullmatch(text) for text in stripped)


def _texts(image: ImageFile.ImageFile) -> Iterator[object]:
    exif = image.getexif()
    yield from (exif.get(ExifTags.Base.ImageDescription), image.info.get("Description"))
    caption = (IptcImagePlugin.getiptcinfo(image) or {}).get(_IPTC_CAPTION)
    yield from caption if isinstance(caption, list) else [caption]
    segments = (data for name, data in getattr(image, "applist", ()) if name == "APP1")
    packets = [
        data.partition(b"\0")[2] for data in segments if data.startswith(b"http://ns.adobe.com/xap/1.0/\0")
    ]
    others = image.info.get("xmp"), image.info.get("XML:com.adobe.xmp"), exif.get(ExifTags.Base.XMLPacket)
    for packet in packets or filter(None, others):
        content = packet.encode() if isinstance(packet, str) else bytes(packet)
        if b"dc:description" in content or b"ImageDescription" in content:
            yield from Packet(content).descriptions
