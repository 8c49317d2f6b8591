"""Rows for container images: from a registry on loopback to a root that can run, and a sibling back."""

import json
from pathlib import Path

from benchmarks.compare import Fidelity, fingerprint, require_equal
from benchmarks.errors import BenchmarkError
from benchmarks.figures import Figures, Metric
from benchmarks.inputs.edits import append_to_some, editable_files, size_of
from benchmarks.page_cache import level_page_cache
from benchmarks.programs import find_program, run_program
from benchmarks.rows.mounts import new_place
from benchmarks.rows.row import Row
from benchmarks.targets import AtMostTimes, Faster, Level
from benchmarks.tools.mounted import VhsMount
from benchmarks.tools.tool import Tool
from benchmarks.tools.vhs_command import SNAPSHOT_NAME
from benchmarks.trial import ToolType, Trial
from testbed.registry import Front, serving, start_registry


def _skopeo_copy(source: str, target: str) -> list[str | Path]:
    plain = ["--src-tls-verify=false", "--dest-tls-verify=false"]
    return [find_program("skopeo"), "--insecure-policy", "copy", "--quiet", *plain, source, target]


class SkopeoUmoci(Tool):
    name = "skopeo+umoci"

    def pull(self, image: str, bundle: Path) -> Figures:
        layout = f"{self.setting.folder}/layout:pulled"
        unpack: list[str | Path] = [find_program("umoci"), "unpack", "--image", layout, bundle]
        return self.run([_skopeo_copy(image, f"oci:{layout}")], [unpack]).figures


class VhsContainers(VhsMount):
    def pull(self, image: str, directory: Path) -> Figures:
        importing = self._command("import", image, "--plain-http", "--name", SNAPSHOT_NAME)
        return self.run([importing], *self.resume_commands(directory)).figures

    def push(self, mount: Path, image: str) -> Figures:
        saved = json.loads(self._vhs("pack", mount, "--json").output)["id"]
        return self._vhs("export", saved, image, "--base", SNAPSHOT_NAME, "--plain-http").figures


def registry_with_image(trial: Trial) -> tuple[str, Path]:
    """Start a registry that has Debian and the workspace as two layers. Give its host, and their tree."""
    find_program("docker-registry")
    scratch, inputs, umoci = trial.session.scratch, trial.session.inputs, find_program("umoci")
    host = trial.resources.enter_context(start_registry(scratch.new_folder("registry")))
    layout, bundle = scratch.new_path("layout"), scratch.new_path("bundle")
    image = ["--image", f"{layout}:base"]
    run_program([umoci, "init", "--layout", layout])
    run_program([umoci, "new", *image])
    if not inputs.own_workspace:
        run_program([umoci, "insert", *image, inputs.debian_root(), "/"])
    run_program([umoci, "insert", *image, inputs.workspace(), "/workspace"])
    run_program(_skopeo_copy(f"oci:{layout}:base", f"docker://{host}/base"))
    run_program([umoci, "unpack", *image, bundle])
    return host, bundle / "rootfs"


def measure_pull(trial: Trial) -> None:
    host, tree = registry_with_image(trial)
    image, expected = f"docker://{host}/base", fingerprint(tree / "workspace")

    def pull(tool_type: ToolType, turn: int) -> Figures:
        tool = trial.new_repository(tool_type)
        level_page_cache()
        if isinstance(tool, SkopeoUmoci):
            figures = tool.pull(image, bundle := trial.session.scratch.new_path("bundle"))
            require_equal(expected, bundle / "rootfs/workspace", Fidelity.ORDINARY)
            trial.session.scratch.release(bundle)
            return figures
        with new_place(trial, tool) as (mounting, directory):
            assert isinstance(mounting, VhsContainers)
            figures = mounting.pull(image, directory)
            require_equal(expected, directory / "workspace", Fidelity.ORDINARY)
        return figures

    trial.take_turns(pull)


def measure_push(trial: Trial) -> None:
    host, tree = registry_with_image(trial)
    front, names = Front(host), editable_files(tree / "workspace")
    counted = trial.resources.enter_context(serving(front))

    def push(_: ToolType, turn: int) -> Figures:
        with new_place(trial, trial.new_repository(VhsContainers)) as (tool, directory):
            assert isinstance(tool, VhsContainers)
            tool.pull(f"docker://{host}/base", directory)
            edited = append_to_some(top := directory / "workspace", names, turn)
            front.requests.clear()
            figures = tool.push(directory, f"docker://{counted}/base:{turn}")
            figures |= {Metric.SENT: front.bytes_sent(), Metric.EDITED_FILES: size_of(top, edited)}
            bundle = trial.session.scratch.new_path("bundle")
            trial.new_repository(SkopeoUmoci).pull(f"docker://{host}/base:{turn}", bundle)
            if any(
                (top / name).read_bytes() != (bundle / "rootfs/workspace" / name).read_bytes()
                for name in edited
            ):
                raise BenchmarkError("the image that was pushed lacks the edit")
            trial.session.scratch.release(bundle)
        return figures

    trial.take_turns(push)


ROWS = (
    Row(
        "registry-pull",
        "Pull an image of Debian and the workspace, until it is mounted or unpacked",
        measure_pull,
        tools=(VhsContainers, SkopeoUmoci),
        targets=(Faster(Level.MUST, 1, (SkopeoUmoci.name,)), Faster(Level.GOAL, 2, (SkopeoUmoci.name,))),
    ),
    Row(
        "registry-push",
        "Export a sibling of that image to a registry that has its base",
        measure_push,
        tools=(VhsContainers,),
        targets=(
            AtMostTimes(
                Level.MUST,
                1.2,
                (VhsContainers.name, Metric.SENT),
                (VhsContainers.name, Metric.EDITED_FILES),
                "vhs sends at most {factor} times the edited files",
            ),
        ),
        columns=(Metric.SECONDS, Metric.SENT, Metric.EDITED_FILES),
    ),
)
