"""A running `streamnb serve`, on a port of its own choosing."""

import os
import re

import httpx

from tests.waiting import wait_for

AUTO = {"text": "text"}
TICKETS = [
    {"label": "billing", "text": "charged twice for one invoice"},
    {"label": "billing", "text": "refund my card please"},
    {"label": "shipping", "text": "my parcel is late"},
    {"label": "shipping", "text": "the courier lost the parcel"},
]


class Service:
    """It ends with its deployment."""

    def __init__(self, deployment, *arguments, token=None, **options):
        self.deployment = deployment
        environment = os.environ | ({"STREAMNB_TOKEN": token} if token else {})
        self.process = deployment.start(*(arguments or ["serve"]), "--port", 0, env=environment, **options)
        self.url = f"http://127.0.0.1:{wait_for(self._port, 90, 'the service to listen')}"
        self.client = deployment.enter_context(httpx.Client(base_url=self.url, timeout=90, trust_env=False))
        self.get, self.post = self.client.get, self.client.post

    def _port(self):
        assert self.process.poll() is None, self.log()
        found = re.search(r"http://[\d.]+:(\d+)", self.log())
        return found and found[1]

    def log(self):
        return self.process.log.read_text()

    def learn(self, events):
        response = self.post("/learn?wait=true", json=events)
        assert response.status_code == 200, response.text
        return response.json()

    def predict(self, events, **parameters):
        response = self.post("/predict", json=events, params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def status(self):
        return self.get("/status").json()
