import pytest
from plant import PC, STRANGER
from watched import entry_of

from fedids import FedidsError
from fedids.console.access import COOKIE, Access, proxy_origin
from fedids.console.app import create_app
from fedids.console.sites import open_sites
from fedids.site.database import revisions

PROXY = "https://ids.example.org"
FORM = {"verdict": "attack", "name": "x", "importance": "high"}


@pytest.fixture
def console(site):
    def console(proxy=None):
        access = Access(proxy)
        return create_app(open_sites([site]), access).test_client(), access

    return console


def routes(client, site, method):
    """A path for each route, so that none is added without being guarded."""
    rules = [rule.rule for rule in client.application.url_map.iter_rules() if method in rule.methods]
    values = {"<site:site>": "plant", "<incident>": entry_of(site, STRANGER).incident.id, "<path:address>": PC}
    paths = ["/".join(values.get(part, part) for part in rule.split("/")) for rule in rules if "/static/" not in rule]
    assert len(paths) >= 3
    return paths


def test_without_the_token_nothing_is_shown_or_changed(console, site):
    (client, access), before = console(), site.read_bytes()
    client.set_cookie(COOKIE, access.token)  # the token is not the cookie
    for method in ("GET", "POST"):
        for path in (*routes(client, site, method), "/", "/nothing", access.home[:-1], "/?token=", "/?token=é"):
            response = client.open(path, method=method, data=FORM, headers={"Origin": "http://localhost"})
            assert response.status_code == 401
            assert "Set-Cookie" not in response.headers
            assert not any(secret in response.text for secret in (access.home[1:-1], access.token, "plant", "10.0.0"))
    assert access.home not in client.get("/static/nothing").text
    assert site.read_bytes() == before


def test_the_token_is_exchanged_for_a_cookie_that_other_ports_are_not_sent(console):
    client, access = console()
    response = client.get(f"/?token={access.token}")
    assert (response.status_code, response.location) == (303, access.home)
    cookie = client.get_cookie(COOKIE, path=access.home)
    assert (cookie.http_only, cookie.same_site, cookie.expires) == (True, "Lax", None)
    assert access.token not in cookie.value
    assert client.get(access.home, follow_redirects=True).status_code == 200
    assert client.get("/").status_code == 401
    assert console()[1].home != access.home


def test_a_link_from_before_a_restart_leads_to_the_same_page_and_never_elsewhere(console):
    client, access = console()
    for path, page in {"/0123456789abcdef/plant/map": "plant/map", "/x/%5C%0Aa": "%5C%0Aa"}.items():
        response = client.post(path, data={"token": f" {access.token}\n"}, headers={"Origin": "http://localhost"})
        assert response.location == access.home + page


@pytest.mark.parametrize(
    ("host", "is_answered"),
    {
        **dict.fromkeys(("127.0.0.1:8765", "localhost:9000", "[::1]:9000", "LOCALHOST"), True),
        **dict.fromkeys(("rebound.example", "localhost.example", "127.0.0.1.example:80", "a@localhost", ""), False),
    }.items(),
)
def test_only_loopback_names_are_answered_on_any_port(console, host, is_answered):
    client, access = console()
    response = client.get(f"/?token={access.token}", environ_overrides={"HTTP_HOST": host})
    assert response.status_code == (303 if is_answered else 403)


@pytest.mark.parametrize("origin", [None, "null", "http://localhost:9000", "https://localhost", PROXY, ""])
def test_a_form_from_another_origin_changes_nothing(console, site, origin):
    (client, access), before = console(), revisions(site)
    client.get(f"/?token={access.token}")
    for path in routes(client, site, "POST"):
        assert client.post(path, data=FORM, headers={} if origin is None else {"Origin": origin}).status_code == 403
    assert revisions(site) == before
    for path in routes(client, site, "POST"):
        assert client.post(path, data=FORM, headers={"Origin": "http://localhost"}).status_code == 303


@pytest.mark.parametrize("base_url", [PROXY, "http://127.0.0.1:8765"], ids=["keeps the host", "sets its own"])
def test_behind_a_proxy(console, site, base_url):
    client, access = console(proxy_origin("https://IDS.example.org:443/"))
    cookie = client.get(f"/?token={access.token}", base_url=base_url).headers["Set-Cookie"]
    assert ("Secure" in cookie) == (base_url == PROXY)
    path = f"{access.home}plant/incidents/{entry_of(site, STRANGER).incident.id}"
    assert client.post(path, data=FORM, base_url=base_url, headers={"Origin": PROXY + ".example"}).status_code == 403
    assert client.post(path, data=FORM, base_url=base_url, headers={"Origin": PROXY}).location == path
    assert client.get("/", base_url="https://other.example.org").status_code == 403


@pytest.mark.parametrize("url", ["ids.example.org", "https://example.org/ids", "ftp://example.org", "https://"])
def test_a_proxys_address_is_an_origin(url):
    with pytest.raises(FedidsError, match="with no path"):
        proxy_origin(url)


def test_get_changes_nothing_and_every_answer_has_a_strict_policy(console, site):
    (client, access), before = console(), site.read_bytes()
    responses = [client.get("/"), client.get(f"/?token={access.token}"), client.get("/static/console.js")]
    responses += [client.get(path, query_string=FORM) for path in (*routes(client, site, "GET"), access.home + "none")]
    assert site.read_bytes() == before
    for response in responses:
        policy = response.headers["Content-Security-Policy"]
        assert {"default-src 'none'", "frame-ancestors 'none'", "script-src 'self'"} <= set(policy.split("; "))
        assert response.headers["X-Content-Type-Options"] == "nosniff"
        assert response.headers["Cache-Control"] == "no-store" or response.mimetype != "text/html"
        response.close()
