import os
import shutil

import pytest

from probeline import Store
from probeline.data import prepare_splits


@pytest.fixture(scope="session")
def bubblewrap():
    if shutil.which("bwrap") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("bubblewrap is not installed")


@pytest.fixture(scope="session")
def fitted(tiny_store):
    """The train and validation rows of the tiny store."""
    store = Store.open(tiny_store)
    return store.select([row for row in prepare_splits(store.rows) if row.split != "test"])
