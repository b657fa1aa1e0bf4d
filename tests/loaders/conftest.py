import pytest

import migrate


@pytest.fixture
def load_bytes(tmp_path):
    def load(content):
        path = tmp_path / "file"
        path.write_bytes(content)
        return migrate.load(path)

    return load


@pytest.fixture
def round_trip(tmp_path):
    def save_and_load(value):
        migrate.save(tmp_path / "saved.t7", value)
        return migrate.load(tmp_path / "saved.t7")

    return save_and_load
