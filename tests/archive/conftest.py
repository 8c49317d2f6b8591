import pytest

from tests.support.archives import awkward_tree
from tests.support.needs import need_program, need_root


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """A tree that is hard to archive. It is shared, so never changed."""
    need_root()
    need_program("tar", "setfacl")
    return awkward_tree(tmp_path_factory.mktemp("awkward"))


@pytest.fixture
def refused(repo):
    """A function that checks that an import fails with one line that matches, and commits nothing."""

    def check(archive, error, message, **options):
        before = repo.list()
        with pytest.raises(error, match=message) as caught:
            repo.import_(archive, name="refused", **options)
        assert "\n" not in str(caught.value)
        assert repo.list() == before
        assert not repo.name_list(prefix="refused")

    return check
