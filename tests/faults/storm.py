"""Random faults for one running deployment."""

import time
from collections import Counter
from contextlib import closing

from kafka import KafkaAdminClient

from tests.servers import RedisServer
from tests.store.servers import Cluster, Sentineled, ask

from .disks import unable_to_write
from .launcher import STEPS, Fault
from .rig import ROLES

_AT_A_STEP = {"kill": "SIGKILL at a step", "hold": "SIGSTOP at a step", "fail": "broken call or lost reply"}


class Storm:
    """`redis` is the rig's own server or group, and `kafka` its own broker if that may be killed.

    The seed fixes the choices. Where each lands among the workers' steps is up to the scheduler.
    """

    def __init__(self, rig, chance, redis=None, kafka=None):
        self.counts = Counter()
        """The faults that have struck. One that was armed and never reached is not among them."""
        self._rig, self._chance, self._redis, self._kafka = rig, chance, redis, kafka
        self._armed = set()
        self._thaw_at_s = {}
        self._weights = {self._arm: 14, self._kill: 3, self._stop: 2, self._replace: 2}
        if rig.backend.is_embedded:
            self._weights[self._fill_disk] = 2
        else:
            self._weights[self._add_partitions] = 0.5
        if kafka:
            self._weights[self._restart_broker] = 0.4
        self._weights |= {
            RedisServer: {self._roll_back: 3, self._flush: 1, self._fill_redis: 1},
            Sentineled: {self._fail_over: 3},
            Cluster: {self._move_slot: 3},
        }.get(type(redis), {})

    def run(self, faults):
        for role in ROLES * 2:
            self._rig.spawn(role)
        self._until(lambda: self._rig.backend.journal.summary().version, "a first model")
        while self.counts.total() < faults:
            (inject,) = self._chance.choices(list(self._weights), list(self._weights.values()))
            if kind := inject():
                self.counts[kind] += 1
            self._stream(self._chance.uniform(0.1, 0.8))
        for worker in self._armed:
            worker.disarm()
        self._tend()
        for worker in self._thaw_at_s:
            worker.resume()
        return self.counts

    def _tend(self):
        """Do a supervisor's work, and carry on the faults that have struck."""
        for worker in [worker for worker in self._armed if worker.struck()]:
            self._armed.remove(worker)
            self.counts[f"{_AT_A_STEP[worker.fault.action]}, {worker.role}"] += 1
            if worker.fault.action == "kill":
                self._rig.spawn(worker.role)
            elif worker.fault.action == "hold":
                self._freeze(worker)
        for worker in [worker for worker, at_s in self._thaw_at_s.items() if at_s < time.monotonic()]:
            del self._thaw_at_s[worker]
            worker.resume()

    def _until(self, condition, what):
        self._rig.wait(lambda: self._tend() or self._rig.feed(20) or condition(), what)

    def _stream(self, seconds):
        end_s = time.monotonic() + seconds
        self._until(lambda: time.monotonic() > end_s, "time to pass")

    def _victim(self):
        """A worker that no other fault has in hand."""

        def free():
            workers = [w for w in self._rig.running() if w.started and w not in self._thaw_at_s]
            return [worker for worker in workers if worker not in self._armed]

        # A standby never reaches most steps, so its fault is withdrawn when others run short.
        if len(free()) < 2:
            for worker in self._armed:
                worker.disarm()
            self._tend()
            self._armed.clear()
        self._until(free, "a worker to strike")
        return self._chance.choice(free())

    def _all_started(self):
        self._until(lambda: all(worker.started for worker in self._rig.running()), "the workers to start")
        self._rig.feed(300)

    def _freeze(self, worker):
        self._rig.freeze(worker)
        self._thaw_at_s[worker] = time.monotonic() + self._chance.uniform(1.5, 3)

    def _arm(self):
        worker, choice = self._victim(), self._chance.choice
        step = choice(STEPS[worker.role])
        when = "after" if step.startswith("read") else choice(["before", "after"])
        # A commit to the group never raises.
        actions = ["kill", "hold"] if step == "commit to group" else list(_AT_A_STEP)
        worker.arm(Fault(choice(actions), when, step))
        self._armed.add(worker)

    def _kill(self):
        (worker := self._victim()).kill()
        self._rig.spawn(worker.role)
        return f"SIGKILL at random, {worker.role}"

    def _stop(self):
        self._freeze(worker := self._victim())
        return f"SIGSTOP at random, {worker.role}"

    def _replace(self):
        worker = self._victim()
        self._rig.spawn(worker.role)
        worker.terminate()
        return "a worker joins and one leaves"

    def _fill_disk(self):
        self._all_started()
        with unable_to_write(self._rig.running()):
            time.sleep(0.5)
        return "disk full"

    def _add_partitions(self):
        config = self._rig.config
        topic = self._chance.choice([config.topics.labeled, config.topics.events])
        with closing(KafkaAdminClient(bootstrap_servers=config.kafka.servers)) as admin:
            admin.create_partitions({topic: len(self._rig.backend.topic(topic).end_offsets) + 1})
        return "a partition added"

    def _restart_broker(self):
        self._all_started()
        self._kafka.kill()
        self._kafka.start()
        self._rig.configure()
        return "broker killed and restarted"

    def _roll_back(self):
        ask(self._redis, "SAVE")
        self._stream(self._chance.uniform(0.1, 1))
        self._all_started()
        self._redis.kill()
        self._redis.start()
        return "Redis restarted from an older file"

    def _flush(self):
        ask(self._redis, "FLUSHALL")
        return "Redis flushed"

    def _fill_redis(self):
        ask(self._redis, "CONFIG", "SET", "maxmemory", 1)
        self._stream(0.5)
        ask(self._redis, "CONFIG", "SET", "maxmemory", 0)
        return "Redis full"

    def _fail_over(self):
        self._redis.cut_replication()
        self._stream(0.5)
        self._all_started()
        self._redis.failover(kill=self._chance.random() < 0.5)
        return "Sentinel failover that loses writes"

    def _move_slot(self):
        self._all_started()
        self._redis.migrate(self._rig.config.model.name, halfway=lambda: time.sleep(0.3))
        return "Cluster slot moved"
