"""Starting a kafka-python client, and telling why it failed."""

import json
import logging
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

import kafka
from kafka import errors

from ...config.kafka import KafkaConfig
from ...config.section import suggest
from ...errors import StreamnbError
from .broker import TIMEOUT_S
from .errors import Reporter, is_refusal

_KINDS = (kafka.KafkaAdminClient, kafka.KafkaConsumer, kafka.KafkaProducer)


class _ClientLog(logging.Handler):
    """Takes over the client's log, the only place where it says why it cannot connect."""

    def __init__(self) -> None:
        super().__init__()
        self.connectors: WeakSet[Connector] = WeakSet()
        logger = logging.getLogger("kafka")
        # Below this level it logs whole requests, logins included.
        logger.setLevel(logging.WARNING)
        logger.propagate = False
        logger.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        line = record.getMessage()
        connectors = list(self.connectors)
        for connector in connectors:
            line = connector.reporter.scrub(line)
        for connector in connectors:
            if match := re.match(r"Bootstrap \w+ to \S+ failed: (.*) \(backoff", line):
                connector.causes.append(match[1])
            elif re.search(r"=bootstrap\S* broker_version=\(\d.*lost: .*socket disconnected", line):
                connector.hang_ups += 1
        if connectors:
            connectors[0].reporter.log(record.levelno, line)


_CLIENT_LOG = _ClientLog()


class Connector:
    def __init__(self, config: KafkaConfig, reporter: Reporter) -> None:
        self.reporter = reporter
        self.causes: deque[str] = deque(maxlen=8)
        self.hang_ups = 0
        """How often a broker that had answered the greeting then closed the connection."""
        self._properties = dict(
            self._native(name, value.reveal()) for name, value in config.properties.items()
        )
        self._settings = {
            "bootstrap_servers": str(config.servers).split(","),
            "client_id": "streamnb",
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
            "reconnect_backoff_max_ms": 1000,
            "security_protocol": config.security_protocol,
            "ssl_cafile": config.ca_file,
            "ssl_certfile": config.cert_file,
            "ssl_keyfile": config.key_file,
            "ssl_password": config.key_password and config.key_password.reveal(),
            "sasl_mechanism": config.username and config.sasl.upper(),
            "sasl_plain_username": config.username,
            "sasl_plain_password": reporter.password and reporter.password.reveal(),
        }
        _CLIENT_LOG.connectors.add(self)

    def _native(self, name: str, text: str) -> tuple[str, Any]:
        defaults = {key: value for kind in _KINDS for key, value in kind.DEFAULT_CONFIG.items()}
        key = name.replace(".", "_")
        if key not in defaults:
            raise self.reporter.bad_setting(f"kafka-python has no property {name}. {suggest(key, defaults)}")
        if not (isinstance(defaults[key], int | float) or key.endswith("_bytes")):
            return key, text
        with suppress(ValueError):
            if isinstance(value := json.loads(text), int | float):
                return key, value
        raise self.reporter.bad_setting(f"properties.{name} must be a number or a boolean")

    def open(self, kind: Any, **settings: Any) -> Any:
        settings = self._settings | settings | self._properties
        settings = {key: value for key, value in settings.items() if key in kind.DEFAULT_CONFIG}
        networks = []

        def network(**options: Any) -> Any:
            networks.append(kind.DEFAULT_CONFIG["kafka_client"](**options))
            return networks[-1]

        self.causes.clear()
        self.hang_ups = 0
        # The client retries even a refused login until its timeout, so the long one is kept for silence.
        for timeout_s in (1.5, TIMEOUT_S - 1.5):
            try:
                return kind(**{"bootstrap_timeout_ms": timeout_s * 1000, "kafka_client": network} | settings)
            except (errors.KafkaError, ValueError, TypeError) as error:
                # A client that fails to start leaves its thread running.
                while networks:
                    networks.pop().close()
                if isinstance(error, errors.KafkaConfigurationError | ValueError | TypeError):
                    raise self.reporter.bad_setting(f"kafka-python refuses a setting: {error}") from None
            causes = sorted((c for c in self.causes if "time" not in c.lower()), key=is_refusal)
            if self.hang_ups > 1 and not any(map(is_refusal, causes)):
                # The client loses a broker's refusal when the connection closes right behind it.
                causes = ["authentication failed: the broker hangs up at login"]
            if causes:
                raise self.reporter.error("connect", None, causes[-1])
        raise self.reporter.error("connect", None, "no answer")

    def error(self, doing: str, error: Exception) -> StreamnbError:
        # A broker's error repeats the whole request, and its class says all that there is to say.
        if isinstance(error, errors.BrokerResponseError):
            return self.reporter.error(doing, error.errno, type(error).__name__)
        wrapped = re.search(r"\[Error (\d+)\]", str(error))
        return self.reporter.error(doing, int(wrapped[1]) if wrapped else None, str(error))

    @contextmanager
    def translated(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (errors.KafkaError, OSError) as error:
            raise self.error(doing, error) from None
