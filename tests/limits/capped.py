"""Learn the messages in a msgpack list on standard input, under caps on memory and CPU time.

The argument is a configuration as JSON. Prints the number of examples learned and the refusals' reasons.
"""

import json
import resource
import sys

import msgpack

from streamnb.bayes import wire
from streamnb.bayes.model import Model
from streamnb.config.section import build
from streamnb.config.service import Config
from streamnb.features.encoder import Encoder
from streamnb.features.field_types import scalar_sources
from streamnb.features.registry import Registry
from streamnb.journal.contents import delta_of
from streamnb.messages.decoder import Decoder

MEMORY_BYTES = 2 << 30
CPU_SECONDS = 15


def learn(config, messages):
    """A trainer's, the merger's and a scorer's work on one batch. Returns the model and the refusals."""
    encoder, model = Encoder(config.settings, seed=0), Model(config.settings)
    decoded = Decoder(config, labeled=True, scalar_sources=scalar_sources(config.model)).decode(messages)
    labeled = encoder.labeled(decoded.events, Registry(config.limits.classes))
    if len(labeled.targets.rows):
        model.merge(delta_of(wire.encode(encoder.fold(labeled, decoded.events))))
        if model.classes:
            model.predict(labeled.rows.take(labeled.targets.rows[:10]))
    return model, decoded.refusals(labeled.refused)


def main():
    config, messages = build(Config, json.loads(sys.argv[1])), msgpack.unpackb(sys.stdin.buffer.read())
    # Compiling the kernels is not what is capped.
    values = {"text": "é b", "counts": [1], "number": 1}
    learn(
        config, [msgpack.packb({"label": "a"} | {k: values[f.type] for k, f in config.model.fields.items()})]
    )
    spent_s = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
    resource.setrlimit(resource.RLIMIT_CPU, (spent_s + CPU_SECONDS,) * 2)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES,) * 2)
    model, refusals = learn(config, messages)
    print(json.dumps([model.state.examples, [refusal.reason for refusal in refusals]]))


if __name__ == "__main__":
    main()
