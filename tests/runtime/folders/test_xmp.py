import json
import logging
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from runtime.errors import EdgecapError
from runtime.folders import Summary
from runtime.folders.xmp_packet import EMPTY, Packet
from tests.runtime.folders.colours import ColourCaptioner, paint, repaint, run

pytestmark = pytest.mark.usefixtures("here")
RDF = 'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"'
DC = 'xmlns:dc="http://purl.org/dc/elements/1.1/"'
OTHERS = 'xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating=\'4\' xmp:Label="Größe > 2&#xA;b"'


def packet(attributes="", elements=""):
    subject = f'<rdf:Description rdf:about="" {DC} {OTHERS} {attributes}>{elements}</rdf:Description>'
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {RDF}>\r\n{subject}</rdf:RDF></x:xmpmeta>'.encode()


def alt(text, language="x-default"):
    return (
        f'<dc:description><rdf:Alt><rdf:li xml:lang="{language}">{text}</rdf:li></rdf:Alt></dc:description>'
    )


def exiftool(*arguments):
    if not shutil.which("exiftool"):
        pytest.skip("ExifTool is not installed")
    return subprocess.run(["exiftool", "-q", *arguments], capture_output=True, check=True).stdout


def fields(*paths):
    records = json.loads(exiftool("-json", "-XMP:all", "-Warning", "--XMPToolkit", *paths))
    return [{key: value for key, value in record.items() if key != "SourceFile"} for record in records]


def described(name="a.jpg.xmp"):
    return Packet(Path(name).read_bytes()).descriptions


def test_exiftool_reads_the_description_and_the_photo_is_unchanged():
    before = paint("a.jpg").read_bytes()
    assert run(captioner=ColourCaptioner(prefix='<b> & "犬" ]]>'), xmp=True)[0] == Summary(captioned=1)
    assert fields("a.jpg.xmp") == [{"Description": '<b> & "犬" ]]> red'}]
    assert Path("a.jpg").read_bytes() == before
    assert run(xmp=True)[0] == Summary(skipped=1)


def test_a_sidecars_other_fields_are_kept():
    sidecars = [
        packet(),
        b"\xef\xbb\xbf" + packet(elements=alt(" ")) + b"\0",
        packet(elements="<dc:description/>"),
        packet('dc:description=""'),
        b'<?xml version="1.0" encoding="ISO-8859-1"?>' + packet().decode().encode("latin-1"),
    ]
    names = [f"{index}.jpg.xmp" for index in range(len(sidecars))]
    for name, content in zip(names, sidecars, strict=True):
        paint(name.removesuffix(".xmp"))
        Path(name).write_bytes(content)
    before = fields(*names)
    run(xmp=True)
    assert fields(*names) == [record | {"Description": "a red"} for record in before]
    assert all(record["Rating"] == 4 for record in before)
    assert OTHERS.encode() in Path(names[0]).read_bytes()


def test_our_description_is_still_ours_after_exiftool_rewrites_the_sidecar():
    paint("a.jpg")
    run(xmp=True)
    exiftool("-overwrite_original", "-Rating=5", "-Subject=holiday", "a.jpg.xmp")
    second = ColourCaptioner("second", "the")
    with pytest.raises(EdgecapError, match=r"a\.jpg\.xmp was written with another model"):
        run(captioner=second, xmp=True)
    run(captioner=second, xmp=True, overwrite=True)
    assert fields("a.jpg.xmp") == [{"Description": "the red", "Rating": 5, "Subject": "holiday"}]


@pytest.mark.parametrize("name", ["a.jpg.xmp", "a.jpg.XMP", "a.xmp"])
@pytest.mark.parametrize(
    "content",
    [
        packet(elements=alt("Gran at 80")),
        packet(elements=alt("Oma", "de-DE")),
        packet('dc:description="Gran"'),
        packet(elements="<dc:description><![CDATA[Gran]]></dc:description>"),
        packet(elements=alt("Gran")).replace(b"dc:", b"d:").replace(b":dc", b":d"),
        packet('xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:ImageDescription="Gran"'),
    ],
    ids=["plain", "German", "attribute", "CDATA", "prefix", "tiff"],
)
def test_a_persons_description_is_never_changed_or_hidden(name, content):
    paint("a.jpg")
    Path(name).write_bytes(content)
    assert run(xmp=True, overwrite=True)[0] == Summary(skipped=1)
    assert (set(os.listdir()), Path(name).read_bytes()) == ({"a.jpg", name}, content)


def test_a_description_inside_the_photo_is_not_hidden_but_a_cameras_name_is():
    tags = {"0.jpg": "XMP:Description", "1.jpg": "EXIF:ImageDescription", "2.jpg": "IPTC:Caption-Abstract"}
    tags |= {"3.png": "XMP:Description", "4.png": "PNG:Description", "5.tif": "XMP:Description"}
    tags |= {"6.webp": "XMP:Description", "camera.jpg": "EXIF:ImageDescription"}
    commands = []
    for name, tag in tags.items():
        Image.new("RGB", (8, 8), "red").save(name)
        text = "OLYMPUS DIGITAL CAMERA   " if name == "camera.jpg" else "Gran"
        commands += ["-overwrite_original", f"-{tag}={text}", name, "-execute"]
    exiftool(*commands[:-1])
    assert run(xmp=True)[0] == Summary(captioned=len(tags))
    assert [path.name for path in Path().glob("*.xmp")] == ["camera.jpg.xmp"]
    assert run(xmp=True)[0] == Summary(skipped=len(tags))


def test_a_new_sidecar_does_not_hide_the_fields_of_one_named_by_the_stem():
    paint("a.jpg")
    Path("a.xmp").write_bytes(packet())
    run(xmp=True)
    assert Path("a.xmp").read_bytes() == packet()
    assert fields("a.jpg.xmp") == [fields("a.xmp")[0] | {"Description": "a red"}]


def test_a_corrected_or_removed_description_stays_so():
    paint("a.jpg")
    paint("b.jpg")
    run(xmp=True)
    Path("a.jpg.xmp").write_bytes(packet(elements=alt("a red wall")))
    Path("b.jpg.xmp").write_bytes(packet())
    assert run(xmp=True)[0] == Summary(skipped=2)
    run(xmp=True, overwrite=True)
    assert (described(), described("b.jpg.xmp")) == (["a red wall"], ["a red"])


def test_no_unsure_caption_is_written_nor_an_outdated_one_left(caplog):
    paint("a.jpg")
    paint("b.jpg", "blue")
    captioner = ColourCaptioner(unsure_of="blue")
    with caplog.at_level(logging.INFO, "edgecap"):
        assert run(captioner=captioner, xmp=True)[0] == Summary(captioned=2, unsure=1)
    assert "XMP: 1 written, 1 left out as unsure, 0 described by a person" in caplog.text
    assert not Path("b.jpg.xmp").exists()
    assert run(captioner=captioner, xmp=True)[0] == Summary(skipped=2)
    repaint("a.jpg", "blue")
    repaint("b.jpg", "green")
    run(captioner=captioner, xmp=True)
    assert (described(), described("b.jpg.xmp")) == ([], ["a green"])


@pytest.mark.parametrize(
    "content",
    [b"my notes", packet()[:-9], b"<html/>", packet().decode().encode("utf-16"), b"<!DOCTYPE x>" + packet()],
    ids=["text", "cut", "html", "UTF-16", "DOCTYPE"],
)
def test_a_sidecar_that_is_not_xmp_is_named_and_left(content, caplog):
    paint("a.jpg")
    paint("b.jpg")
    Path("a.jpg.xmp").write_bytes(content)
    assert run(xmp=True, overwrite=True)[0] == Summary(captioned=1, failed=1)
    assert Path("a.jpg.xmp").read_bytes() == content and "cannot read a.jpg.xmp as XMP" in caplog.text


def test_a_pipe_or_a_link_to_a_photo_in_a_sidecars_place_is_left():
    before = paint("a.jpg").read_bytes()
    paint("b.jpg")
    os.symlink("a.jpg", "a.jpg.xmp")
    os.mkfifo("b.jpg.xmp")
    assert run(xmp=True)[0] == Summary(failed=2)
    assert Path("a.jpg").read_bytes() == before and Path("b.jpg.xmp").is_fifo()


NESTED = packet(
    elements=f'<xmp:Part><rdf:Description dc:description="x">{alt("y")}</rdf:Description></xmp:Part>'
)


@given(
    st.sampled_from([EMPTY, packet(), NESTED, f"<rdf:RDF {RDF}/>".encode()]),
    st.lists(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1), min_size=1, max_size=3),
)
def test_any_description_reads_back_and_leaves_nested_ones(content, texts):
    nested = content.count(alt("y").encode())
    for text in texts:
        content = Packet(content).described(text)
        assert Packet(content).descriptions == [text]
    cleared = Packet(content).described(None)
    assert (Packet(cleared).descriptions, cleared.count(alt("y").encode())) == ([], nested)
