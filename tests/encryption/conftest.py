import pytest


@pytest.fixture(params=["local", "s3"])
def place(request, tmp_path):
    """Under which to make repositories."""
    return request.getfixturevalue("s3_url") if request.param == "s3" else str(tmp_path / "repositories")
