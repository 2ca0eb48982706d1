"""The options of task folders."""

from soma_bench import Option

IMAGE_TEMPLATE = Option[str | None](
    "image_template",
    str,
    None,
    "Each task folder's image, such as REPO:sweb.eval.x86_64.{task_name}.",
    metavar="TEMPLATE",
)
