"""Asking a worker's own port."""

import re
from contextlib import closing
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from tests.waiting import wait_for


def get(port, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def logged_ports(process, count=1):
    def ports():
        found = re.findall(r"http://127\.0\.0\.1:(\d+)/metrics", process.log.read_text())
        return len(found) >= count and list(map(int, found))

    return wait_for(ports, 60, "the ports in the log")


def series(text):
    """Each sample under its name without the prefix, followed by its labels' values but the model's."""
    return {
        (
            sample.name.removeprefix("streamnb_"),
            *(v for k, v in sorted(sample.labels.items()) if k != "model"),
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
