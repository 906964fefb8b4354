"""The embedded file, shared by many processes and on a disk that fills up."""

from streamnb.broker.embedded.database import FILE_NAME

from .disks import filled, small_disk, unable_to_write
from .launcher import Fault
from .rig import one_outage


def test_many_processes_start_at_once_on_a_new_file(deploy):
    rig = deploy("embedded")
    workers = [worker for _ in range(3) for worker in rig.spawn_all()]
    with rig.under_load():
        rig.wait_for_progress()
        for worker in workers[:3]:
            worker.kill()
        rig.wait_for_progress()
    rig.verify()


def test_a_full_disk_is_waited_out(deploy):
    rig = deploy("embedded")
    home = rig.folder / rig.config.home
    mounted = rig.enter_context(small_disk(home))
    workers = rig.spawn_all()
    rig.feed()
    rig.verify()
    for worker, step in zip(workers, ["commit delta", "publish", "send predictions"], strict=True):
        worker.arm(Fault("hold", "before", step, 2 if worker.role == "trainer" else 1))
    rig.feed(2000)
    for worker in workers:
        worker.wait_until_struck()
    with one_outage(workers, FILE_NAME) as noticed, filled(home) if mounted else unable_to_write(workers):
        for worker in workers:
            worker.resume()
        noticed()
    rig.verify()
