"""The page in Chromium."""

import json
import os
import shutil

import pytest
from selenium import webdriver

from tests.runtime.camera.stage import board
from tests.runtime.serve.stage import inline, png, show, wait_until

MARKUP = "<img src=x onerror=alert(1)>&amp;"
FLAGS = ["headless", "disable-gpu", "disable-quic", "disable-sync", "no-first-run"]
FLAGS += ["disable-background-networking", "disable-component-update"]
DROP = """
const transfer = new DataTransfer();
transfer.items.add(new File([Uint8Array.from(atob(arguments[0]), (c) => c.charCodeAt(0))], "dropped.png"));
document.body.dispatchEvent(new DragEvent("drop", { dataTransfer: transfer, bubbles: true }));
"""


def open_chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in FLAGS + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


@pytest.fixture(scope="module")
def chromium():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    with open_chromium() as driver:
        yield driver


@pytest.fixture
def browser(chromium):
    chromium.get_log("browser")
    yield chromium
    chromium.get("about:blank")


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map((one) => one.innerText)", selector
    )


def test_a_camera_is_followed_behind_the_token_with_its_words_kept_as_text(
    browser, serve, stub, camera, door
):
    client = serve(door.replace('"Front door"', json.dumps(MARKUP + "W" * 80)), token="key")
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.get(client.url.replace("//", "//anyone:key@"))
    wait_until(lambda: texts(browser, ".camera .caption") == ["a red board"])
    wait_until(
        lambda: browser.execute_script("return document.querySelector('.camera img').naturalWidth") == 320
    )
    show(camera, client, "blue")
    stub.wording = MARKUP
    camera.play([board("green")])
    wait_until(lambda: texts(browser, ".camera .caption") == [MARKUP])
    camera.die()
    wait_until(lambda: texts(browser, ".camera .state") == ["offline"])
    assert texts(browser, ".changes span") == [MARKUP, "unsure: a blue board", "a red board"]
    assert texts(browser, ".camera h2") == [MARKUP + "W" * 80]
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert browser.get_log("browser") == []  # which an outside asset would break, by the page's own policy
    client.stop()
    wait_until(lambda: "does not answer" in texts(browser, "#server")[0])


def test_a_photo_is_captioned_when_chosen_or_dropped(browser, client, tmp_path):
    browser.get(client.url)
    wait_until(browser.find_element("id", "no-cameras").is_displayed)
    (tmp_path / "sky.png").write_bytes(png("blue"))
    browser.find_element("tag name", "input").send_keys(str(tmp_path / "sky.png"))
    wait_until(lambda: texts(browser, "#photo .caption") == ["a blue board"])
    unsure = browser.find_element("css selector", "#photo .state")
    assert unsure.text == "unsure" and texts(browser, "#photo .detail") == ["sky.png · 10% confidence"]
    browser.execute_script(DROP, inline(png("red")))
    wait_until(lambda: texts(browser, "#photo .caption") == ["a red board"])
    assert not unsure.is_displayed()
    browser.execute_script(DROP, inline(b"notes"))
    wait_until(lambda: "not an image" in texts(browser, "#photo .caption")[0])
