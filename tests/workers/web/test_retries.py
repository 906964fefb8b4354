"""POST /learn counts a retried request once. Each test checks the sums of all that the module has taught."""

import json
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest

from tests.ingest import lost_acks
from tests.servers import RedisServer
from tests.waiting import wait_for
from tests.workers.web.service import TICKETS, Service


@pytest.fixture(scope="module", params=["embedded", "confluent"])
def services(request, deploy_for_module):
    deployment = deploy_for_module(request.param)
    if request.param != "embedded":
        deployment.start("run")
    deployment.taught = []
    return Service(deployment, command=lost_acks.COMMAND), Service(deployment)


def teach(service, key, events=None, **body):
    headers = {} if key is None else {"Idempotency-Key": key}
    return service.post("/learn?wait=true", json=events, headers=headers, **body)


def assert_also_learned(service, events):
    service.deployment.taught += events
    service.deployment.assert_learned(service.deployment.taught)


def test_a_key_counts_once_on_any_process_and_in_any_encoding(services):
    first, second = services
    answers = [
        teach(first, "k", TICKETS),
        teach(first, "k", TICKETS),
        teach(second, "k", content=msgpack.packb(TICKETS)),
        teach(second, "k", content=json.dumps([dict(reversed(one.items())) for one in TICKETS], indent=1)),
    ]
    assert [(one.status_code, one.json()["accepted"]) for one in answers] == [(200, 4)] * 4
    assert_also_learned(first, TICKETS)


def test_a_key_counts_once_when_it_comes_many_times_at_once(services):
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda i: teach(services[i % 2], f"k{i // 8}", TICKETS), range(24)))
    assert {one.status_code for one in answers} == {200}
    assert_also_learned(services[0], TICKETS * 3)


def test_a_key_used_for_other_events_and_requests_without_one_lose_nothing(services):
    for key, events in [("{a}@1 <b>", TICKETS[:1]), ("{a}@1 <b>", TICKETS[:2]), *[(None, TICKETS[:1])] * 2]:
        assert teach(services[0], key, events).status_code == 200
    assert_also_learned(services[0], TICKETS[:1] * 3 + TICKETS[:2])


@pytest.mark.parametrize("own_key", [None, "mine"])
def test_a_request_that_arrived_despite_its_503_is_retried_with_the_key_in_the_answer(services, own_key):
    first, second = services
    lost_acks.plan(first.deployment, 1, 1)
    failed = teach(first, own_key, TICKETS)
    key = failed.json()["idempotency_key"]
    assert (failed.status_code, failed.headers["idempotency-key"], key) == (503, key, own_key or key)
    assert teach(first, key, TICKETS).json()["idempotency_key"] == key
    assert teach(second, key, content=msgpack.packb(TICKETS)).status_code == 200
    assert_also_learned(first, TICKETS)
    assert teach(second, key, TICKETS[::-1]).status_code == 200
    assert_also_learned(first, TICKETS)


def test_a_long_list_that_arrived_in_part_is_completed_by_the_retry(services):
    first, second = services
    events = [{"label": "billing", "text": f"w{i}", "padding": "x" * (1000 + i % 700)} for i in range(1500)]
    lost_acks.plan(first.deployment, "ok", 2)
    key = teach(first, None, events).json()["idempotency_key"]
    examples = first.learn(TICKETS[0]) and first.status()["examples"]
    assert 1 < examples - len(first.deployment.taught) < len(events)
    # In msgpack it is cut at other places.
    assert teach(second, key, content=msgpack.packb(events)).status_code == 200
    assert_also_learned(first, [TICKETS[0], *events])


@pytest.mark.parametrize("keys", [[b""], [b"k" * 256], ["clé".encode()], [b"a\tb"], [b"a", b"b"]])
def test_a_key_that_is_not_one_short_ascii_text_is_refused(services, keys):
    response = services[0].post("/learn", json=TICKETS, headers=[("Idempotency-Key", key) for key in keys])
    assert response.status_code == 400
    assert response.json()["error"].startswith("Idempotency-Key is ")


def test_a_key_still_counts_once_after_a_reset(services):
    service, deployment = services[0], services[0].deployment
    for _ in range(2):
        assert teach(service, "reset", TICKETS).status_code == 200
    deployment.cli("model", "reset", "--yes")
    assert teach(service, "reset", TICKETS).status_code == 200
    wait_for(lambda: service.status()["lag"] == 0)
    assert_also_learned(service, TICKETS)


def test_a_503_before_anything_was_sent_has_a_key_too(deploy, tmp_path):
    with RedisServer(tmp_path, "--appendonly", "yes") as redis:
        service, new = Service(deploy(redis={"url": redis.url})), {"label": "legal", "text": "gdpr"}
        service.learn(TICKETS)
        redis.stop()
        key = teach(service, None, new).json()["idempotency_key"]
        redis.start()
        for _ in range(2):
            wait_for(lambda: teach(service, key, new).status_code == 200)
        service.deployment.assert_learned([*TICKETS, new])
