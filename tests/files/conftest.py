import pytest

from .reading import TEXT, gather, write


@pytest.fixture
def load(tmp_path):
    def load(content, model=TEXT, name="data.csv", **options):
        return gather(write(tmp_path, content, name), model, **options)

    return load
