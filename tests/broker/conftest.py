from contextlib import ExitStack

import pytest

from streamnb.broker import open_broker
from streamnb.config.kafka import KafkaConfig

from .readers import DRIVERS, Reader


@pytest.fixture
def closing():
    """Closes what it is given when the test ends, last first."""
    with ExitStack() as stack:

        def close_later(thing):
            stack.callback(thing.close)
            return thing

        yield close_later


@pytest.fixture(params=["embedded", *DRIVERS])
def driver(request):
    """Every broker. `on_kafka` narrows a test to the two Kafka drivers."""
    return request.param


@pytest.fixture
def settings(request, driver):
    common = {"partitions": 3, "session_timeout": "2s"}
    if driver == "embedded":
        return common
    return common | {"driver": driver, "servers": request.getfixturevalue("kafka_servers")}


@pytest.fixture
def connect(settings, tmp_path, closing):
    return lambda **changes: closing(open_broker(KafkaConfig(**settings | changes), tmp_path))


@pytest.fixture
def broker(connect):
    return connect()


@pytest.fixture
def topic(broker, name):
    broker.create_topic(name)
    return name


@pytest.fixture
def producer(broker, closing):
    return closing(broker.producer())


@pytest.fixture
def reader(broker, topic, closing):
    return closing(Reader(broker.consumer(topic, None)))
