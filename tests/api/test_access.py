import base64
import re

import pytest
from websockets.exceptions import InvalidStatus

from support import Service, vsensor

DASHBOARD = "https://dash.example"
TOKENS = {"VSENSOR_WRITE_TOKEN": "write-secret", "VSENSOR_READ_TOKEN": "read-secret"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


def handshake(service, route, **options):
    try:
        with service.socket("guarded", route, **options):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


def test_every_route_and_socket_checks_its_token(redis_url):
    with Service("--redis", redis_url, env=TOKENS) as service:
        paths = service.http.get("/openapi.json").json()["paths"]
        for path, method in [(known, verb) for known in paths for verb in paths[known]]:
            url = re.sub(r"{\w+}", "guarded", path)
            tokens = (None, "wrong", "read-secret", "write-secret")
            statuses = [service.http.request(method, url, headers=bearer(token)).status_code for token in tokens]
            refusals = [status if status in (401, 403) else None for status in statuses]
            expected = (
                [401, 401, None if method == "get" else 403, None]
                if path.startswith(("/v1", "/api", "/metrics"))
                else [None] * 4
            )
            assert refusals == expected, (method, path)
        for route, expected in (("ingest", [401, 401, 403, 101]), ("live", [401, 401, 101, 101])):
            assert [handshake(service, route, additional_headers=bearer(token)) for token in tokens] == expected


def test_a_browser_offers_its_token_as_a_subprotocol_and_no_token_is_logged(redis_url, capfd):
    def offer(token):
        return ["vsensor", "bearer." + base64.urlsafe_b64encode(token.encode()).decode().rstrip("=")]

    with Service("--redis", redis_url, "--cors-origins", "HTTPS://Dash.example:443/", env=TOKENS) as service:
        with service.socket("guarded", subprotocols=offer("write-secret")) as socket:
            assert socket.subprotocol == "vsensor"
        tries = [(route, token) for route in ("live", "ingest") for token in ("read-secret", "read-secreT")]
        assert [handshake(service, route, subprotocols=offer(token)) for route, token in tries] == [101, 401, 403, 401]
        assert handshake(service, "live?token=read-secret&access_token=read-secret") == 401

        asked = {"Access-Control-Request-Method": "PUT", "Access-Control-Request-Headers": "authorization,content-type"}
        for origin, allowed in ((DASHBOARD, DASHBOARD), ("https://site.example", None)):
            preflight = service.http.options("/v1/streams/guarded", headers=asked | {"Origin": origin})
            refusal = service.http.get("/v1/streams", headers={"Origin": origin})
            assert [reply.headers.get("access-control-allow-origin") for reply in (preflight, refusal)] == [allowed] * 2
            assert (preflight.is_success, refusal.status_code) == (bool(allowed), 401)
    assert not re.search("secre|bearer", "".join(capfd.readouterr()))


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://site.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "site.example"},
        {"Host": "site.example", "Origin": "http://site.example"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
    ],
)
def test_without_tokens_another_site_is_kept_out(service, headers):
    for method, path in (("GET", "/v1/models"), ("GET", "/readyz"), ("POST", "/v1/streams/guarded/samples")):
        assert service.http.request(method, path, headers=headers).status_code == 403
    assert service.http.get("/v1/models", headers={"Origin": service.url}).status_code == 200
    if "Host" not in headers:
        assert {handshake(service, route, additional_headers=headers) for route in ("ingest", "live")} == {403}


def test_without_tokens_a_listed_dashboard_may_read_and_not_write(redis_url):
    with Service("--redis", redis_url, env={"VSENSOR_CORS_ORIGINS": f"http://a.example, {DASHBOARD}"}) as service:
        headers = {"Origin": DASHBOARD}
        read = service.http.get("/v1/models", headers=headers)
        assert (read.status_code, read.headers["access-control-allow-origin"]) == (200, DASHBOARD)
        assert service.http.post("/v1/streams/guarded/samples", headers=headers).status_code == 403
        assert [handshake(service, route, additional_headers=headers) for route in ("live", "ingest")] == [101, 403]


def test_generated_tokens_are_private_last_and_yield_to_given_ones(redis_url, tmp_path):
    def status(token, env=None):
        with Service("--redis", redis_url, env={"VSENSOR_TOKEN_DIR": str(tmp_path)} | (env or {})) as service:
            return service.http.get("/v1/models", headers=bearer(token)).status_code

    assert status(None) == 401
    token = (tmp_path / "write").read_text().strip()
    assert (tmp_path / "write").stat().st_mode & 0o077 == 0
    assert (status(token), status(token, TOKENS)) == (200, 401)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"VSENSOR_READ_TOKEN": "x"}, "needs a write token"),
        ({"VSENSOR_CORS_ORIGINS": "*"}, "needs a write token"),
        ({"VSENSOR_CORS_ORIGINS": "dash.example"}, "not an origin"),
        (dict.fromkeys(TOKENS, "x"), "every reader could write"),
    ],
)
def test_settings_that_would_let_others_in_are_refused(env, cause):
    assert cause in vsensor("serve", "--port", 0, env=env, fails=True)


@pytest.mark.parametrize("url", ["unix://:hunter2@/nonexistent/redis.sock", "redis://user:hunter2/x@127.0.0.1"])
def test_an_error_does_not_show_the_redis_password(url):
    assert "hunter2" not in vsensor("serve", "--port", 0, "--redis", url, fails=True)
