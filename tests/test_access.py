import re

import pytest
from websockets.exceptions import InvalidStatus

from support import Service, vsensor

TOKENS = {"VSENSOR_WRITE_TOKEN": "write-secret", "VSENSOR_READ_TOKEN": "read-secret"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


def handshake(service, route, headers):
    try:
        with service.socket("guarded", route, additional_headers=headers):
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
            expected = [401, 401, None if method == "get" else 403, None] if path.startswith("/v1") else [None] * 4
            assert refusals == expected, (method, path)
        assert [handshake(service, "ingest", bearer(token)) for token in tokens] == [401, 401, 403, 101]
        assert [handshake(service, "live", bearer(token)) for token in tokens] == [401, 401, 101, 101]


@pytest.mark.parametrize("headers", [{"Origin": "https://site.example"}, {"Origin": "null"}, {"Host": "site.example"}])
def test_without_tokens_another_site_is_kept_out(service, headers):
    assert service.http.get("/v1/models", headers=headers).status_code == 403
    assert service.http.get("/v1/models", headers={"Origin": service.url}).status_code == 200
    if "Origin" in headers:
        assert handshake(service, "ingest", headers) == 403


def test_generated_tokens_are_private_last_and_yield_to_given_ones(redis_url, tmp_path):
    def status(token, env=None):
        with Service("--redis", redis_url, env={"VSENSOR_TOKEN_DIR": str(tmp_path)} | (env or {})) as service:
            return service.http.get("/v1/models", headers=bearer(token)).status_code

    assert status(None) == 401
    token = (tmp_path / "write").read_text().strip()
    assert (tmp_path / "write").stat().st_mode & 0o077 == 0
    assert (status(token), status(token, TOKENS)) == (200, 401)


def test_a_read_token_alone_is_refused():
    assert "needs a write token" in vsensor("serve", "--port", 0, env={"VSENSOR_READ_TOKEN": "x"}, fails=True)


@pytest.mark.parametrize("url", ["unix://:hunter2@/nonexistent/redis.sock", "redis://user:hunter2/x@127.0.0.1"])
def test_an_error_does_not_show_the_redis_password(url):
    assert "hunter2" not in vsensor("serve", "--port", 0, "--redis", url, fails=True)
