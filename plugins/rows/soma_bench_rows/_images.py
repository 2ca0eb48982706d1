"""Which image and folder a row's agent works in, and which its patch is graded in."""

from __future__ import annotations

from attrs import evolve

from soma_bench import Environment, Settings, UsageError
from soma_bench_rows._fields import Fields, is_soma_row
from soma_bench_rows._options import AGENT_IMAGE, IMAGE_NAMESPACE, REPO_PATH

# SWE-bench images keep conda in the first place, SWE-rebench's in the second.
SWEBENCH_ACTIVATION = """\
for _conda in /opt/miniconda3 /opt/conda; do
  if [ -d "$_conda/envs/testbed" ]; then . "$_conda/bin/activate"; conda activate testbed; break; fi
done"""


def is_swebench_benchmark(benchmark_name: str | None) -> bool:
    """Whether a benchmark's images follow SWE-bench's naming."""
    return "swe-bench" in (benchmark_name or "").lower()


def swebench_id(instance_id: str) -> str:
    """An instance id as it is spelt in the names of published SWE-bench images."""
    return instance_id.lower().replace("__", "_1776_")


def environments(
    instance_id: str, fields: Fields, settings: Settings, benchmark: str | None
) -> tuple[Environment, Environment | None]:
    """Where the agent works, and where its patch is graded if that is elsewhere."""
    soma = is_soma_row(fields.row)
    image = fields.word("docker_image", "image_name", "images.env.ref")
    if not image and not soma:
        image = _swebench_image(instance_id, fields, settings, benchmark)
    if not (image := image or settings[AGENT_IMAGE] or ""):
        name = "images.env.ref" if soma else "image"
        if not any(each.startswith(("image", "docker_image")) for each in fields.faulty):
            fields.fault(name, "missing; name the image that the agent works in")
    own = Environment(
        image=image,
        workdir=_folder(fields, "images.env.workdir") or "/testbed",
        activation="" if soma else SWEBENCH_ACTIVATION,
    )
    agent = evolve(
        own, image=settings[AGENT_IMAGE] or image, workdir=_repo_path(settings) or own.workdir
    )
    if soma:
        workdir = _folder(fields, "images.test.workdir", "workdir") or "/repo"
        return agent, Environment(
            image=fields.word("images.test.ref", "test_image"), workdir=workdir
        )
    return agent, None if agent == own else own


def _swebench_image(
    instance_id: str, fields: Fields, settings: Settings, benchmark: str | None
) -> str:
    named, namespace = fields.word("image"), settings[IMAGE_NAMESPACE]
    if named and (namespace is None or "sweb.eval." not in named):
        return named
    if not (named or is_swebench_benchmark(benchmark) or "__" in instance_id):
        return ""
    name = named.rpartition("/")[2] or f"sweb.eval.x86_64.{swebench_id(instance_id)}:latest"
    namespace = "swebench" if namespace is None else namespace.strip().rstrip("/")
    return f"{namespace}/{name}" if namespace else name.replace("_1776_", "__")


def _folder(fields: Fields, *names: str) -> str:
    for name in names:
        if folder := fields.word(name):
            if not folder.startswith("/"):
                fields.fault(name, f"{folder!r} is not an absolute path")
            return folder.rstrip("/") or "/"
    return ""


def _repo_path(settings: Settings) -> str | None:
    path = settings[REPO_PATH]
    if path and not path.startswith("/"):
        raise UsageError(f"{settings.origin(REPO_PATH)} is {path!r}; use an absolute path.")
    return path
