import shutil
import uuid
from contextlib import ExitStack

import pytest

from tests.deployment import Deployment, backend_tables
from tests.servers import Unavailable
from tests.workers.web.service import Service


def _deployments(request, tmp_path_factory):
    with ExitStack() as stack:

        def deploy(kind="embedded", **tables):
            folder, name = tmp_path_factory.mktemp("web"), f"web-{uuid.uuid4().hex[:10]}"
            deployment = stack.enter_context(Deployment(folder, name, backend_tables(kind, request)))
            # The first run on a machine compiles kernels while a request waits.
            deployment.configure(**{"web": {"wait": "80s"}} | tables)
            return deployment

        yield deploy


deploy = pytest.fixture(_deployments, name="deploy")
deploy_for_module = pytest.fixture(_deployments, name="deploy_for_module", scope="module")


@pytest.fixture
def serve(deploy):
    return lambda **tables: Service(deploy(**tables))


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        raise Unavailable("install Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        yield launched
        launched.close()
