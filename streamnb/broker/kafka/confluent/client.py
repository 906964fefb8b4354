"""Starting a confluent-kafka client, and telling why it failed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from ....errors import StreamnbError
from ..errors import Reporter, is_login_failure
from ..settings import client_settings

T = TypeVar("T")


class ConfluentConnector:
    """Starts a client, and notes what its error callback says: a failed call itself only reports a timeout."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self.cause = ""
        self.all_down = False

    def open(self, kind: Callable[[dict[str, Any]], T], settings: dict[str, Any]) -> T:
        config = self._reporter.config
        settings = client_settings(config) | settings
        settings |= {
            "socket.nagle.disable": True,
            "ssl.ca.location": config.ca_file,
            "ssl.certificate.location": config.cert_file,
            "ssl.key.location": config.key_file,
            "ssl.key.password": config.key_password and config.key_password.reveal(),
            "sasl.username": config.username,
            "sasl.password": self._reporter.password,
        }
        settings = {name: value for name, value in settings.items() if value is not None}
        settings |= {name: value.reveal() for name, value in config.properties.items()}
        try:
            return kind(settings | {"logger": self._reporter, "error_cb": self._note})
        except (KafkaException, TypeError, ValueError) as error:
            cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            raise self._reporter.bad_setting(f"the confluent driver refuses a setting: {cause}") from None

    def _note(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self.all_down = True
        elif not is_login_failure(self.cause):
            self.cause = error.str()

    def forget(self) -> None:
        self.cause, self.all_down = "", False

    def check(self, doing: str) -> None:
        """Raise for a refused login or certificate, which the client would retry for ever."""
        if self.cause and is_login_failure(self.cause):
            raise self.error(doing)

    def error(self, doing: str, error: KafkaError | None = None) -> StreamnbError:
        cause = self.cause
        self.forget()
        # Negative codes are the client's own, such as a timeout, and say less than the last cause.
        if error is None or (error.code() < 0 and cause):
            return self._reporter.error(doing, None, cause or "no answer")
        return self._reporter.error(doing, error.code(), error.str())

    @contextmanager
    def translated(self, doing: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self.error(doing, error.args[0]) from None
