import pytest


@pytest.fixture(params=[False, True], ids=["direct", "prepared"])
def prepared(request):
    return request.param
