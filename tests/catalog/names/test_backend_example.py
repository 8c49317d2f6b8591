import asyncio
from pathlib import Path

from tests.support.trees import noise, write_tree

PAGE = Path(__file__).parents[3] / "docs/backend-example.md"


def agent(workspace):
    """The later an attempt, the less it changes. The last three fail, and each odd one has its own answer."""
    number = int(workspace.name.rpartition("-")[2])
    write_tree(
        workspace,
        {f"notes-{number}": "line\n" * (20 - number), f"data-{number}": b"\0" + noise(20_000, number)},
    )
    write_tree(workspace, {"answer": str(number % 2 * number), ".env": "secret"})
    return number < 17


def test_the_example_merges_the_best_attempts_and_the_rest_expire(repo, other_host, save, tmp_path, later):
    example = {}
    exec(PAGE.read_text().split("```python\n")[1].split("```")[0], example)
    template = save("project")

    best = asyncio.run(example["solve"](repo, "project", "task-1", tmp_path / "work", agent))

    assert [saved.name for saved in best] == ["task-1/attempt-16", "task-1/attempt-14"]
    assert len(repo.name_list(tags={"task": "task-1"})) == 20
    stored = repo.du().bytes_stored
    later("25h")
    repo.gc(grace="0s")
    promoted, earlier, first = repo.list(name="project")
    assert (promoted.second_parent, earlier.second_parent, first.id) == (best[1].id, best[0].id, template.id)
    assert [(name.name, name.id) for name in repo.name_list()] == [("project", promoted.id)]
    assert repo.du().bytes_stored < stored / 5
    other_host.restore("project", tmp_path / "result")
    assert sorted(path.name for path in (tmp_path / "result").glob("notes-*")) == ["notes-14", "notes-16"]
    assert not (tmp_path / "result/.env").exists()
