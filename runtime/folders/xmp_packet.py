"""Reading and setting the description in an XMP packet.

Edits are spliced into the bytes, so that every other field stays exactly as its program wrote it.
"""

import re
from xml.parsers import expat
from xml.sax.saxutils import escape, quoteattr

_RDF, _DC = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://purl.org/dc/elements/1.1/"
_ROOT, _DESCRIPTION = f"{_RDF} RDF", f"{_DC} description"
_DESCRIBING = (_DESCRIPTION, "http://ns.adobe.com/tiff/1.0/ ImageDescription")
_START_TAG = re.compile(rb"""<(?:[^>"']|"[^"]*"|'[^']*')*>""")
_ATTRIBUTE = re.compile(rb"""\s+([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""")

EMPTY = f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="{_RDF}">
</rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>
""".encode()


class Packet:
    """Raises ValueError for content that is not XMP."""

    def __init__(self, content: bytes) -> None:
        self._content, self._about = content, ""
        self._texts: list[str] = []
        self._open: list[tuple[str, int]] = []  # each element's name and start
        self._spans: list[tuple[int, int]] = []  # of `dc:description`, as an element or an attribute
        self._element: int | None = None  # the start of the first span that is an element
        self._root: tuple[int, int] | None = None  # where the tags of `rdf:RDF` start
        self._parser = parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = self._characters, self._doctype
        if b"\0" in content.rstrip(b"\0"):
            raise ValueError("it is not UTF-8 text")
        try:
            parser.Parse(content.rstrip(b"\0"), True)
        except (expat.ExpatError, LookupError) as error:
            raise ValueError(str(error)) from error
        if self._root is None:
            raise ValueError("it has no rdf:RDF element")

    @property
    def descriptions(self) -> list[str]:
        """In every language, from `dc:description` and `tiff:ImageDescription`."""
        return [text.strip() for text in self._texts if text.strip()]

    def described(self, text: str | None) -> bytes:
        """The packet with this as its only `dc:description`, or with none."""
        edits = dict.fromkeys(self._spans, "")
        if text is not None:
            item = f'<rdf:Alt><rdf:li xml:lang="x-default">{escape(text)}</rdf:li></rdf:Alt>'
            names = f'xmlns:rdf="{_RDF}" xmlns:dc="{_DC}"'
            if span := next((span for span in edits if span[0] == self._element), None):
                edits[span] = f"<dc:description {names}>{item}</dc:description>"
            else:
                subject = f"<rdf:Description rdf:about={quoteattr(self._about)} {names}>"
                edits |= self._appended(
                    f"{subject}<dc:description>{item}</dc:description></rdf:Description>\n"
                )
        content = self._content
        for (start, end), new in sorted(edits.items(), reverse=True):
            content = content[:start] + new.encode("ascii", "xmlcharrefreplace") + content[end:]
        return content

    def _appended(self, subject: str) -> dict[tuple[int, int], str]:
        assert self._root is not None
        start, end = self._root
        tag = self._tag(start)
        if not tag.endswith(b"/>"):
            return {(end, end): subject}
        name = tag[1:-2].split()[0].decode()
        return {(start + len(tag) - 2, start + len(tag)): f">{subject}</{name}>"}

    def _tag(self, start: int) -> bytes:
        match = _START_TAG.match(self._content, start)
        assert match is not None
        return match[0]

    def _field(self) -> str | None:
        """The photo's own field that the parser is in. Structures within fields may have descriptions too."""
        names = [name for name, _ in self._open[:4]]
        below = names[names.index(_ROOT) + 1 :] if _ROOT in names else []
        return below[1] if len(below) > 1 else None

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        start = self._parser.CurrentByteIndex
        if self._open and self._open[-1][0] == _ROOT:
            self._about = self._about or attributes.get(f"{_RDF} about", "")
            self._texts += [attributes[key] for key in _DESCRIBING if key in attributes]
            found = _ATTRIBUTE.finditer(self._content, start, start + len(self._tag(start)))
            spelt = [match for match in found if match[1].partition(b":")[0] != b"xmlns"]
            self._spans += [
                match.span() for key, match in zip(attributes, spelt, strict=True) if key == _DESCRIPTION
            ]
        self._open.append((name, start))
        if self._field() in _DESCRIBING:
            self._texts += [attributes.get(f"{_RDF} value", ""), ""]

    def _characters(self, text: str) -> None:
        if self._field() in _DESCRIBING:
            self._texts[-1] += text

    def _end(self, name: str) -> None:
        field, (_, start), here = self._field(), self._open.pop(), self._parser.CurrentByteIndex
        if name == _ROOT:
            self._root = start, here
        elif field == _DESCRIPTION and self._field() is None:
            tag = self._tag(start)
            self._spans.append(
                (start, start + len(tag) if tag.endswith(b"/>") else self._content.index(b">", here) + 1)
            )
            self._element = start if self._element is None else self._element

    def _doctype(self, *_: object) -> None:
        raise ValueError("it has a DOCTYPE, which XMP does not allow")
