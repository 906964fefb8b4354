"""What is stored does not follow the configuration's types, and needs no store to be read."""

import subprocess
import sys

import msgspec
import pytest

from streamnb.config.model import Field, Labels, Limits, ModelConfig, Settings
from streamnb.config.section import build
from streamnb.errors import FormatError
from streamnb.journal import stored_settings as stored
from streamnb.journal.stored_settings import decode_settings, encode_settings
from tests.states import MIXED_FIELDS

TABLES = {
    "model": {"fields": MIXED_FIELDS, "half_life": "1h", "prior": {"a": 1}, "weight": "w"},
    "labels": {"allowed": ["a", 2], "rename": {"b": "a"}},
    "limits": {"classes": 7},
}


@pytest.mark.parametrize(
    ("configured", "kept"),
    [
        (Field, stored.StoredField),
        (ModelConfig, stored.StoredModel),
        (Labels, stored.StoredLabels),
        (Limits, stored.StoredLimits),
    ],
)
def test_no_setting_of_a_model_is_forgotten(configured, kept):
    assert set(configured.__struct_fields__) == set(kept.__struct_fields__)


def test_a_new_setting_changes_no_stored_byte():
    class LaterLimits(Limits, frozen=True):
        tenants: int = 100

    settings = build(Settings, TABLES)
    later = msgspec.structs.replace(settings, limits=LaterLimits(classes=7))
    assert encode_settings(later) == encode_settings(settings)
    assert decode_settings(encode_settings(later)) == settings


def test_a_stored_setting_that_this_release_does_not_know_is_refused():
    tables = msgspec.msgpack.decode(encode_settings(Settings()))
    tables["model"]["pool"] = True
    with pytest.raises(FormatError, match=r"later release.*pool"):
        decode_settings(msgspec.msgpack.encode(tables))


def test_saving_and_loading_import_neither_the_store_nor_the_broker(tmp_path):
    program = (
        "import sys; from streamnb import Classifier\n"
        "Classifier().learn({'label': 'a', 'text': 'b'}).save('model'); Classifier.load('model')\n"
        "print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "streamnb.journal.export" in (modules := done.stdout.split()), done.stderr
    assert [name for name in modules if name.startswith(("streamnb.store", "streamnb.broker"))] == []
