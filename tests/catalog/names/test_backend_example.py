import asyncio
from pathlib import Path

from tests.support.trees import noise, write_tree

PAGE = Path(__file__).parents[3] / "docs/backend-example.md"


def agent(workspace):
    """The later an attempt, the less it changes; but the last three fail."""
    number = int(workspace.name.rpartition("-")[2])
    write_tree(workspace, {f"extra-{n}": noise(2000, number * 100 + n) for n in range(20 - number)})
    write_tree(workspace, {"answer": str(number), ".env": "secret"})
    return number < 17


def test_the_example_promotes_one_attempt_and_the_rest_expire(repo, other_host, save, tmp_path, later):
    example = {}
    exec(PAGE.read_text().split("```python\n")[1].split("```")[0], example)
    template = save("project")

    best = asyncio.run(example["solve"](repo, "project", "task-1", tmp_path / "work", agent))

    assert (best.name, best.parent) == ("task-1/attempt-16", template.id)
    assert len(repo.name_list(tags={"task": "task-1"})) == 20
    stored = repo.du().bytes_stored
    later("25h")
    repo.gc(grace="0s")
    promoted, first = repo.list(name="project")
    assert (promoted.parent, first.id) == (best.id, template.id)
    assert [(name.name, name.id) for name in repo.name_list()] == [("project", promoted.id)]
    assert repo.du().bytes_stored < stored / 10
    other_host.restore("project", tmp_path / "result")
    assert (tmp_path / "result/answer").read_text() == "16"
    assert not (tmp_path / "result/.env").exists()
