"""The API on each backend. The services are shared, so each test teaches words of its own."""

import asyncio
import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.resources import files

import httpx
import msgpack
import pytest

from streamnb.journal.replica import Replica
from tests.waiting import wait_for
from tests.workers.web.service import AUTO, TICKETS, Service
from workers.demo.synthetic import Tickets
from workers.merger.worker import Merger
from workers.trainer.worker import Trainer
from workers.web.asgi import Problem
from workers.web.learning import Learning

FIELDS = {
    "text": {"type": "text", "family": "multinomial"},
    "amount": "number",
    "place": "number",
    "country": {"type": "category", "source": "customer.country"},
}


@pytest.fixture(scope="module", params=["embedded", "confluent"])
def service(request, deploy_for_module):
    deployment = deploy_for_module(request.param, model={"fields": FIELDS})
    if request.param != "embedded":
        deployment.start("trainer")
        deployment.start("merger")
    service = Service(deployment)
    service.learn(TICKETS)
    return service


def labeled_messages(service):
    return sum(
        service.deployment.backend.topic(service.deployment.config.topics.labeled).end_offsets.values()
    )


def test_predictions_are_those_of_the_published_model(service):
    events = [{"id": 7, "text": "refund twice"}, {"text": "late parcel"}]
    single, listed = service.predict(events[0], top="all"), service.predict(events, top="all")
    expected = service.deployment.lines(
        "predict", service.deployment.write("e.jsonl", events), "--top", "all"
    )
    assert single == listed[0] == expected[0]
    assert listed[1] == expected[1] | {"id": None}
    assert [one["label"] for one in listed] == ["billing", "shipping"]
    assert service.predict([]) == []
    assert service.predict({"other": 1})["reason"] == "none of the model's fields"


def test_msgpack_is_learned_and_answered_in_msgpack(service):
    taught = service.post(
        "/learn?wait=true", content=msgpack.packb([{"label": "packed", "text": "zip " * 9}])
    )
    assert taught.json()["accepted"] == 1
    response = service.post("/predict", content=msgpack.packb({"id": b"\xff", "text": "zip zip"}))
    assert response.headers["content-type"] == "application/msgpack"
    prediction = msgpack.unpackb(response.content)
    assert (prediction["id"], prediction["label"]) == (b"\xff", "packed")


def test_each_wait_is_followed_by_a_prediction_that_has_the_event(service):
    for number in range(5):
        text = f"word{number} " * 9
        receipt = service.learn({"label": f"class{number}", "text": text})
        prediction = service.predict({"text": text})
        assert prediction["label"] == f"class{number}"
        assert prediction["version"] >= receipt["version"]


def test_a_refused_request_leaves_nothing_behind(service):
    before = labeled_messages(service)
    sound = {"label": "never", "text": "fine", "place": [1, 2, 3]}
    response = service.post("/learn", json=[sound, {"label": "x", "amount": "n/a"}, {"text": "no label"}, 4])
    assert response.status_code == 422
    assert response.json()["error"] == 'event 1: amount is "n/a", not a number (and 2 more)'
    assert [one["index"] for one in response.json()["refused"]] == [1, 2, 3]
    assert labeled_messages(service) == before
    # Its list of three has not become the field's size.
    service.learn({"label": "billing", "place": [1, 2]})
    assert "place has 3 numbers" in service.post("/learn", json=sound).json()["error"]


def test_a_list_larger_than_a_message_is_learned_whole_or_not_at_all(service):
    before = service.status()["examples"]
    events = [{"label": "billing", "text": "invoice", "padding": "x" * 1000}] * 1500
    if not service.deployment.backend.is_embedded:
        messages = labeled_messages(service)
        giant = events[0] | {"padding": random.Random(0).randbytes(1_500_000).hex()}
        assert service.post("/learn", json=[*events, giant]).status_code == 413
        assert labeled_messages(service) == messages
    assert service.learn(events)["accepted"] == 1500
    assert service.status()["examples"] == before + 1500


@pytest.mark.parametrize(
    ("target", "body", "status", "words"),
    [
        ("/predict", b"", 400, "empty"),
        ("/predict", b'{"text": ', 400, "not valid JSON"),
        ("/learn", b"text=hello", 400, "neither msgpack nor JSON"),
        ("/predict", b"[" * 100_000, 400, "nested too deeply"),
        ("/predict", b'{"text": 5}', 422, "text is 5"),
        ("/predict", b'[{}, {"customer": {"country": []}}]', 422, "event 1: customer.country"),
        ("/predict", rb'{"id": "\ud800", "text": "a"}', 422, "id cannot be written"),
        ("/learn", b'{"label": "a", "body": "renamed"}', 422, "none of the model's fields"),
        ("/predict?top=many", b"{}", 400, 'top is "many"'),
        ("/learn?wiat=true", b"{}", 400, 'Did you mean "wait"?'),
        ("/learn?wait=maybe", b"{}", 400, "not true or false"),
        ("/predict?explain=true", json.dumps([{}] * 1001).encode(), 413, "1,001 explanations"),
        ("/predicts", b"{}", 404, "/openapi.json"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_told_what_is_wrong(service, target, body, status, words):
    response = service.post(target, content=body)
    assert response.status_code == status
    assert words in response.json()["error"]


def test_concurrent_requests_each_get_their_own_answer(service):
    events = [
        [{"id": i, "text": "late parcel"}] * (i % 4) if i % 2 else {"id": i, "text": "refund"}
        for i in range(60)
    ]
    calls = [
        (f"/predict?top={i % 3}", {"text": i} if i % 7 == 0 else event) for i, event in enumerate(events)
    ]

    async def call_at_once():
        async with httpx.AsyncClient(base_url=service.url, trust_env=False, timeout=60) as client:
            return await asyncio.gather(*(client.post(target, json=body) for target, body in calls))

    alone = [service.post(target, json=body) for target, body in calls]
    together = asyncio.run(call_at_once())
    assert [(one.status_code, one.json()) for one in together] == [
        (one.status_code, one.json()) for one in alone
    ]
    assert {one.status_code for one in together} == {200, 422}


def test_concurrent_lessons_each_count_once(service):
    before = service.status()["examples"]
    lessons = [{"label": "billing", "text": i if i % 5 == 0 else "invoice"} for i in range(30)]
    with ThreadPoolExecutor(10) as threads:
        responses = list(threads.map(lambda event: service.post("/learn?wait=true", json=event), lessons))
    assert [one.status_code for one in responses] == [422 if i % 5 == 0 else 200 for i in range(30)]
    assert service.status()["examples"] == before + 24


def test_probes_metrics_and_the_description(service):
    assert service.get("/healthz").status_code == service.get("/readyz").status_code == 200
    service.predict({"text": "refund"})
    lines = service.get("/metrics").text.splitlines()
    (counted,) = [line for line in lines if 'outcome="predicted"' in line and 'role="web"' in line]
    assert float(counted.split()[-1]) >= 1
    described = service.get("/openapi.json")
    schemas = described.json()["components"]["schemas"]
    assert set(schemas["Event"]["properties"]) == {"id", "text", "amount", "place", "customer.country"}
    assert {part.split('"')[0] for part in described.text.split("#/components/schemas/")[1:]} <= set(schemas)


def test_each_route_has_its_methods_and_its_media_type(service):
    wrong = service.get("/learn"), service.post("/status")
    assert [(one.status_code, one.headers["allow"]) for one in wrong] == [(405, "POST"), (405, "GET, HEAD")]
    head, whole = service.client.head("/"), service.get("/")
    assert (head.content, head.headers["content-length"]) == (b"", str(len(whole.content)))
    assert whole.headers["content-type"] == "text/html; charset=utf-8"
    for file in files("workers.web").joinpath("static").iterdir():
        assert service.get(f"/static/{file.name}").content == file.read_bytes()


def test_lessons_that_share_a_batch_are_judged_apart(deploy):
    deployment = deploy(model={"fields": AUTO}, feedback={"window": "1h"})
    backend = deployment.backend
    backend.topic(deployment.config.topics.labeled)
    replica = Replica(backend.journal, deployment.config.model.fold_settings())
    sound = [json.dumps(lesson).encode() for lesson in (TICKETS, [], TICKETS[0])]

    async def at_once(bodies):
        calls = [learning(body, {"query_string": b"", "headers": []}) for body in bodies]
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        return [one.response.status if isinstance(one, Problem) else json.loads(one.body) for one in outcomes]

    receipts = [{"accepted": 4}, {"accepted": 0}, {"accepted": 1}]
    with closing(Learning(backend, replica)) as learning:
        assert asyncio.run(at_once(sound)) == receipts
        assert asyncio.run(at_once([b"{", *sound, b'{"label": "new"}'])) == [400, *receipts, 422]
    deployment.drain(Trainer, Merger)
    assert deployment.status()["classes"] == {"billing": 6, "shipping": 4}


def test_dead_letters_reach_the_dashboard(service):
    service.deployment.send("labeled", [{"label": "billing", "amount": "lots"}])
    (letter,) = wait_for(lambda: service.get("/dashboard/dead-letters").json())
    assert letter["reason"] == 'amount is "lots", not a number'
    assert json.loads(letter["excerpt"]) == {"label": "billing", "amount": "lots"}


def test_a_tuned_model_admits_a_new_class_by_the_end_of_the_wait(serve):
    service = serve(model={"fields": AUTO})
    wait_for(lambda: service.get("/readyz").status_code == 200)
    assert service.post("/predict", json={"text": "a"}).status_code == 503
    assert service.post("/predict", json={"text": 1}).status_code == 422
    service.learn(Tickets().draw(3000))
    wait_for(lambda: service.status()["tuned"], 60)
    text = "quarterly audit of the gdpr register"
    service.learn({"label": "legal", "text": text})
    # Until the next tuning a class so thin has no probability at all.
    assert service.predict({"text": text}, top="all")["probabilities"]["legal"] > 0


def test_a_wait_says_when_a_pin_hides_the_lesson(serve):
    service, text = serve(), "my parcel"
    service.learn(TICKETS)
    service.deployment.cli("model", "snapshot", "kept")
    service.deployment.cli("model", "pin", "kept")
    assert '"kept"' in service.learn([{"label": "other", "text": text}] * 9)["note"]
    assert service.predict({"text": text})["label"] == "shipping"
    service.deployment.cli("model", "unpin")
    wait_for(lambda: service.predict({"text": text})["label"] == "other")


def test_a_wait_without_workers_ends_and_the_events_are_kept(deploy):
    deployment = deploy("confluent", web={"wait": "300ms"})
    service = Service(deployment)
    assert service.post("/learn", json=TICKETS[:3]).json() == {"accepted": 3}
    response = service.post("/learn?wait=true", json=TICKETS[3])
    assert response.status_code == 202
    assert "Do not send them again" in response.json()["note"]
    service.process.send_signal(signal.SIGTERM)
    assert service.process.wait(30) == 0
    deployment.drain(Trainer, Merger)
    deployment.assert_learned(TICKETS)


def test_a_late_label_finds_the_event_that_was_scored(serve):
    service = serve(feedback={"window": "1h"})
    service.learn(TICKETS)
    service.predict([{"id": "t1", "text": "gdpr " * 9}, {"text": "no id"}])
    unknown = service.post("/learn", json=[{"id": "t1", "label": "legal"}, {"id": "t2", "label": "legal"}])
    assert unknown.status_code == 422
    assert unknown.json()["error"].startswith("event 1: ")
    service.learn({"id": "t1", "label": "legal"})
    assert service.predict({"text": "gdpr gdpr"})["label"] == "legal"
    assert service.status()["examples"] == len(TICKETS) + 1
