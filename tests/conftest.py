import os

import pytest

if "torch" not in os.environ.get("ANYDIFF_EXPECTED", "torch").split():
    pytest_plugins = ["without_torch"]


@pytest.fixture(params=[False, True], ids=["direct", "prepared"])
def prepared(request):
    return request.param
