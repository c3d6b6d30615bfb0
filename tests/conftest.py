import gc
import os

import pytest

collect_ignore = ["frameworks"]  # They have a tox environment of their own.

if "torch" not in os.environ.get("ANYDIFF_EXPECTED", "torch").split():
    pytest_plugins = ["without_torch"]


def pytest_collection_finish():
    # The frameworks and the tests are millions of objects that stay. Walking them makes each full collection slow.
    gc.collect()
    gc.freeze()


@pytest.fixture(params=[False, True], ids=["direct", "prepared"])
def prepared(request):
    return request.param
