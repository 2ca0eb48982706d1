"""The image and folder that a row names for its agent, and the flags that replace them."""

from typing import Annotated

from attrs import evolve, frozen

from soma_bench import Environment, Settings, UsageError
from soma_bench.fields import FieldReader, Form
from soma_bench_rows._forms import Word, as_object
from soma_bench_rows._options import AGENT_IMAGE, REPO_PATH

_USUAL_WORKDIR = "/testbed"


@frozen
class _Image:
    ref: Word = ""
    workdir: Word = ""


@frozen
class _Images:
    env: Annotated[_Image, Form(before=as_object)] = _Image()


@frozen
class _ImageFields:
    docker_image: Word = ""
    image_name: Word = ""
    images: Annotated[_Images, Form(before=as_object)] = _Images()


def named_image(reader: FieldReader) -> Environment:
    """The row's image and its folder. The image is None if the row names none."""
    row = reader.read(_ImageFields)
    workdir = absolute_folder(reader, "images.env.workdir", row.images.env.workdir)
    return Environment(
        image=row.docker_image or row.image_name or row.images.env.ref or None,
        workdir=workdir or _USUAL_WORKDIR,
    )


def agent_environment(
    own: Environment, reader: FieldReader, settings: Settings, image_field: str
) -> Environment:
    """Where the agent works: in the row's own image, unless the user names another.

    If neither has an image, `image_field` is reported as missing.
    """
    image = settings[AGENT_IMAGE] or own.image
    is_explained = any(map(reader.is_faulty, ("docker_image", "image_name", "images.env.ref")))
    if not image and not is_explained:
        reader.fault(image_field, "missing; name the image that the agent works in")
    return evolve(own, image=image, workdir=settings[REPO_PATH] or own.workdir)


def check_repo_path(settings: Settings) -> None:
    """Refuse a `--repo-path` that is relative."""
    path = settings[REPO_PATH]
    if path and not path.startswith("/"):
        raise UsageError(f"{settings.origin(REPO_PATH)} is {path!r}; use an absolute path.")


def absolute_folder(reader: FieldReader, name: str, folder: str) -> str | None:
    """A field's folder without its last slash; None if it is blank. A relative one is a fault."""
    if not folder:
        return None
    if not folder.startswith("/"):
        reader.fault(name, f"{folder!r} is not an absolute path")
    return folder.rstrip("/") or "/"
