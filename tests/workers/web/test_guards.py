"""Who is let in. Every server here listens on loopback; the rules for other addresses are tried without one."""

import socket
import subprocess
import sys

import pytest

from streamnb.config.section import build
from streamnb.config.service import WebConfig
from streamnb.errors import ConfigError
from tests.workers.web.service import TICKETS, Service
from workers.web.asgi import Problem
from workers.web.guard import Guard

TOKEN = "s3cret-of-this-test"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
LIMIT_BYTES = 10_000
READS = [
    "/status",
    "/metrics",
    "/openapi.json",
    "/dashboard/pulse",
    "/dashboard/classes",
    "/dashboard/dead-letters",
]


@pytest.fixture(scope="module")
def service(deploy_for_module):
    tables = {"limits": {"message_bytes": LIMIT_BYTES}, "web": {"allowed_hosts": ["nb.test"]}}
    return Service(deploy_for_module(**tables), token=TOKEN + "\n")


def statuses(service, headers):
    """Of all that reads or teaches the model."""
    posts = [service.post(path, json=[], headers=headers) for path in ("/learn", "/predict")]
    return {
        response.status_code for response in posts + [service.get(path, headers=headers) for path in READS]
    }


@pytest.mark.parametrize(
    "value", [None, "Bearer", "Bearer wrong", f"Basic {TOKEN}", TOKEN, f"Bearer {TOKEN}x"]
)
def test_without_the_token_nothing_is_read_or_taught(service, value):
    assert statuses(service, {"Authorization": value} if value else {}) == {401}


def test_the_token_opens_everything_and_is_never_logged(service):
    assert service.post("/learn?wait=true", json=TICKETS, headers=BEARER).is_success
    assert statuses(service, BEARER) <= {200, 503}
    assert service.get("/status", params={"token": TOKEN}).status_code == 401
    assert TOKEN not in service.log() + "".join(service.get(path, headers=BEARER).text for path in READS)


def test_probes_and_the_page_need_no_token(service):
    assert all(service.get(path).status_code == 200 for path in ("/", "/static/main.js", "/healthz"))
    assert "default-src 'none'" in service.get("/").headers["content-security-policy"]
    assert service.get("/static/%2e%2e/guard.py").status_code == 404


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.test"},
        {"Host": "localhost.other.test"},
        {"Host": "other.test", "Origin": "http://other.test"},
        {"Origin": "https://other.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://nb.test:81"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_another_site_is_refused(service, headers):
    assert statuses(service, BEARER | headers) == {403}


def test_its_own_names_are_accepted(service):
    for headers in (
        {"Origin": service.url},
        {"Host": "localhost:1"},
        {"Host": "[::1]"},
        {"Origin": "https://nb.test"},
    ):
        assert service.get("/status", headers=BEARER | headers).status_code == 200
    assert service.get("/", headers={"Host": "nb.test", "Sec-Fetch-Site": "cross-site"}).status_code == 200


@pytest.mark.parametrize("path", ["/predict", "/learn"])
def test_size_is_limited_with_or_without_a_declared_length(service, path):
    fitting = b"[]".ljust(LIMIT_BYTES)
    assert service.post(path, content=fitting, headers=BEARER).status_code != 413
    for content in fitting + b" ", iter([fitting, b" "]):
        response = service.post(path, content=content, headers=BEARER)
        assert response.status_code == 413
        assert "limits.message_bytes" in response.json()["error"]


def test_headers_that_go_on_and_on_are_cut_off(service):
    with socket.create_connection(("127.0.0.1", service.client.base_url.port), timeout=30) as connection:
        connection.sendall(b"GET /status HTTP/1.1\r\nCookie: ".ljust((64 << 10) + 1, b"x"))
        assert connection.recv(1000).startswith(b"HTTP/1.1 400")


def verdict(settings, path, **headers):
    scope = {"path": path, "headers": [(name.encode(), value.encode()) for name, value in headers.items()]}
    try:
        Guard(build(WebConfig, settings)).admit(scope)
    except Problem as problem:
        return problem.response.status
    return 200


def test_on_a_network_any_name_will_do_unless_some_are_listed():
    public, bearer = {"host": "0.0.0.0", "token": TOKEN}, f"Bearer {TOKEN}"
    listed = public | {"allowed_hosts": ["nb.test"]}
    assert verdict(public, "/status", host="web:8000", authorization=bearer) == 200
    assert verdict(public, "/status", host="web:8000") == 401
    assert verdict(listed, "/status", host="web:8000", authorization=bearer) == 403
    assert verdict(listed, "/metrics", host="192.0.2.7:8000", authorization=bearer) == 200
    assert verdict(listed, "/readyz", host="web:8000") == 200
    assert verdict({}, "/status", host="192.0.2.7:8000") == 403


@pytest.mark.parametrize("settings", [{"host": "0.0.0.0"}, {"host": "::", "token": " "}, {"host": "nb.test"}])
def test_any_other_address_needs_a_token(settings):
    with pytest.raises(ConfigError, match="STREAMNB_TOKEN"):
        Guard(build(WebConfig, settings))


def test_it_refuses_to_start_in_one_line(deploy):
    deployment = deploy()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "Choose another --port" in deployment.cli("serve", "--port", port, status=2).stderr
        assert (
            "STREAMNB_TOKEN" in deployment.cli("serve", "--host", "0.0.0.0", "--port", port, status=2).stderr
        )
    hidden = "import sys; sys.modules['uvicorn'] = None; from streamnb_workers.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-P", "-c", hidden, "serve"], cwd=deployment.folder, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "pip install 'streamnb[web]'" in done.stderr
