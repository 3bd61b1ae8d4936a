import pytest
from starlette.datastructures import Headers
from urllib3 import make_headers

from runtime.errors import EdgecapError
from runtime.serve.access import Access
from runtime.serve.limits import Refusal
from tests.runtime.serve.stage import Client, png

GUARDED = ["/", "/page.js", "/cameras", "/cameras/door.jpg", "/metrics", "/v1/models", "/api/tags", "/other"]


def status(access, **headers):
    try:
        access.check("/caption", dict(Headers(headers).raw))
    except Refusal as refusal:
        return refusal.status
    return 200


@pytest.mark.parametrize("host", ["localhost", "LocalHost:80", "127.0.0.1:8420", "[::1]:8420"])
def test_loopback_names_pass(host):
    assert status(Access(), host=host) == status(Access(), host=host, origin=f"http://{host}") == 200


@pytest.mark.parametrize("host", ["", "site.example", "localhost.example", "127.0.0.1.example:8420", "[::1"])
def test_other_names_are_refused_on_loopback(host):
    assert status(Access(), host=host) == 403


@pytest.mark.parametrize("origin", ["null", "", "http://site.example", "http://localhost:3000"])
def test_other_origins_are_refused_even_with_the_token(origin):
    headers = {"host": "localhost:8420", "origin": origin, "authorization": "Bearer key"}
    assert status(Access(), **headers) == status(Access("0.0.0.0", "key"), **headers) == 403


def test_a_network_may_use_any_name_unless_hosts_are_listed():
    token = {"authorization": "Bearer key"}
    assert status(Access("0.0.0.0", "key"), host="nas:8420", **token) == 200
    listed = Access("0.0.0.0", "key", ("Captions.example",))
    assert [status(listed, host=host, **token) for host in ("captions.example", "nas:8420")] == [200, 403]
    assert status(listed, host="127.0.0.1:8420", origin="https://captions.example", **token) == 200


@pytest.mark.parametrize("opening", [{"address": "0.0.0.0"}, {"address": "::"}, {"hosts": ("nas",)}])
def test_letting_other_machines_in_needs_a_token(opening):
    with pytest.raises(EdgecapError, match="EDGECAP_TOKEN"):
        Access(**opening)


@pytest.mark.parametrize("given", ["", "Bearer", "Bearer ke", "Bearer keyé", "key", "Token key", "Basic a"])
def test_a_wrong_token_is_refused(given):
    assert status(Access(token="key"), host="localhost", authorization=given) == 401


def test_the_token_guards_everything_but_health(serve):
    owner = serve(token="key")
    stranger = Client(owner.url)
    assert {stranger.get(path).status for path in GUARDED} == {401}
    assert stranger.post("/caption", png("red")).status == stranger.get("/?token=key").status == 401
    assert stranger.get("/health").status == owner.post("/caption", png("red")).status == 200
    assert stranger.get("/").headers["WWW-Authenticate"].startswith("Basic")
    assert stranger.get("/", make_headers(basic_auth="anyone:key")).status == 200


def test_the_server_applies_the_checks_and_lets_no_other_site_embed_it(client):
    assert client.get("/health", {"Host": "site.example"}).status == 403
    assert client.post("/caption", png("red"), {"Origin": "http://site.example"}).status == 403
    headers = client.get("/").headers
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert headers["Cross-Origin-Resource-Policy"] == "same-origin"
