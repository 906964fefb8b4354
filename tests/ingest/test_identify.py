import json

import msgpack
import pytest

from streamnb.ingest.identify import Requests, keyed_identity, retry_key

EVENT = {"label": "a", "text": "café", "more": {"x": 1.0, "y": [2, None]}}
BODY = json.dumps(EVENT).encode()


@pytest.mark.parametrize(
    "body",
    [
        msgpack.packb(EVENT),
        json.dumps([EVENT], indent=2, ensure_ascii=False).encode(),
        b'{"more":{"y":[2.0,null],"x":1},"text":"caf\\u00e9","label":"a"}',
    ],
)
def test_events_keep_their_identity_however_they_are_serialised(body):
    assert keyed_identity("k", body, 1) == keyed_identity("k", BODY, 1)


def test_other_events_or_another_key_have_another_source():
    values = [1, True, "1", 1.5, None, [1], {"1": 1}, 2**53, 2**53 + 1]
    bodies = [json.dumps({"v": value}).encode() for value in values]
    bodies += [b'{"v": %b}' % (b"[" * depth + b"]" * depth) for depth in (600, 601, 5000)]
    assert len({keyed_identity(key, body, 1).source for key in "ab" for body in bodies}) == 2 * len(bodies)


def test_a_msgpack_extension_is_known_by_its_content():
    first, again, other = (
        keyed_identity("k", msgpack.packb({"v": msgpack.ExtType(5, data), 7: 0}), 1)
        for data in (b"a", b"a", b"b")
    )
    assert first == again != other


def test_a_retry_key_gives_back_the_identity_for_those_events_alone():
    requests = Requests()
    requests.identify(7)
    identity = requests.identify(1)
    key = retry_key(identity, BODY)
    assert keyed_identity(key, msgpack.packb(EVENT), 1) == identity
    assert keyed_identity(key, b'{"label": "b"}', 1).source != identity.source
    assert keyed_identity(key.replace("-7-", "-8-"), BODY, 1).source != identity.source
