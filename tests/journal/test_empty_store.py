"""A command that changes nothing leaves an empty store empty, so that it binds no later configuration."""

import pytest

from streamnb.errors import ConfigError
from tests.deployment import Deployment, backend_tables

from .steps import model


@pytest.mark.parametrize("kind", ["embedded", "confluent"])
def test_a_refused_command_writes_nothing(kind, request, tmp_path, name):
    with Deployment(tmp_path, name, backend_tables(kind, request)) as here:
        with pytest.raises(ConfigError, match="Add --yes"):
            model(here, "reset")
        for command in "restore", "delete", "pin":
            with pytest.raises(ConfigError, match="no snapshot"):
                model(here, command, "missing")
        assert here.backend.journal.header() is None
        assert here.backend.broker.topic(here.config.topics.labeled) is None
        model(here, "reset", "--yes")
        assert here.backend.journal.header()
