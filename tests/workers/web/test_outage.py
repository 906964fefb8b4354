"""The service while its store is away."""

from tests.servers import RedisServer
from tests.waiting import wait_for
from tests.workers.web.service import TICKETS, Service


def test_without_redis_it_predicts_and_takes_lessons_and_says_what_is_wrong(deploy, tmp_path):
    with RedisServer(tmp_path, "--appendonly", "yes") as redis:
        service = Service(deploy(redis={"url": redis.url}))
        service.learn(TICKETS)
        redis.stop()
        trouble = wait_for(lambda: service.get("/dashboard/pulse").json()["trouble"], 60)
        assert str(redis.port) in trouble
        assert service.predict({"text": "late parcel"})["label"] == "shipping"
        assert service.post("/learn", json=TICKETS[0]).json() == {"accepted": 1}
        assert service.get("/status").status_code == 503
        assert service.get("/healthz").status_code == 200
        redis.start()
        service.deployment.wait_for_examples(len(TICKETS) + 1)
        assert service.learn({"label": "legal", "text": "gdpr"})["version"]
        assert service.status()["examples"] == len(TICKETS) + 2
