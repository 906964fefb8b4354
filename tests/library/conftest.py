from tests.pipeline.conftest import anywhere, embedded  # noqa: F401
