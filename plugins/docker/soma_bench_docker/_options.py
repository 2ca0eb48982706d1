"""The options of the Docker sandbox."""

from soma_bench import Option, Role
from soma_bench.options import DEFAULT_IMAGE

CPUS = Option[float](
    "docker_cpus",
    float,
    4.0,
    "CPUs per container. 0 means no limit, and also lifts the other Docker limits that you "
    "have not set.",
    env=("SOMA_TASK_CPUS",),
    minimum=0,
)
MEMORY = Option[str](
    "docker_memory",
    str,
    "4g",
    "Memory per container; 0 for no limit.",
    env=("SOMA_TASK_MEMORY",),
    metavar="SIZE",
    role=Role.MEMORY_LIMIT,
)
PIDS = Option[int](
    "docker_pids",
    int,
    1024,
    "Processes and threads per container; 0 for no limit.",
    env=("SOMA_TASK_PIDS_LIMIT",),
    minimum=0,
)
NOFILE = Option[int](
    "docker_nofile",
    int,
    65536,
    "Open files per process; 0 for the engine's default.",
    env=("SOMA_TASK_NOFILE",),
    minimum=0,
)
PLATFORM = Option[str | None](
    "docker_platform",
    str,
    None,
    "The images' platform, if it is not the engine's own.",
    env=("DOCKER_DEFAULT_PLATFORM",),
    choices=("linux/amd64", "linux/arm64"),
)
MIN_FREE = Option[float](
    "docker_min_free",
    float,
    5.0,
    "Stop the run rather than pull or build with less free disk space than this.",
    minimum=0,
    metavar="GB",
    affects_results=False,
)
KEEP_CONTAINERS = Option[bool](
    "keep_containers",
    bool,
    False,
    "Stop containers but do not remove them.",
    env=("SOMA_COPILOT_KEEP_STACK", "SOMA_OPENCLAW_KEEP_GATEWAY"),
    affects_results=False,
)
PROJECT = Option[str | None](
    "docker_project",
    str,
    None,
    "The label com.docker.compose.project of the run's containers and volumes. Default: its id.",
    metavar="NAME",
    affects_results=False,
)
REGISTRY = Option[str](
    "docker_registry",
    str,
    "docker.io",
    "The one registry that is sent DOCKERHUB_USERNAME and DOCKERHUB_TOKEN.",
    env=("SOMA_DOCKER_REGISTRY",),
    metavar="HOST[:PORT]",
    affects_results=False,
)
USERNAME = Option[str | None](
    "docker_username",
    str,
    None,
    "The registry account with which images are pulled.",
    env=("DOCKERHUB_USERNAME",),
    affects_results=False,
)
TOKEN = Option[str | None](
    "docker_token",
    str,
    None,
    "That account's access token.",
    env=("DOCKERHUB_TOKEN",),
    secret=True,
    affects_results=False,
)

ALL = (
    CPUS,
    MEMORY,
    PIDS,
    NOFILE,
    DEFAULT_IMAGE,
    PLATFORM,
    MIN_FREE,
    KEEP_CONTAINERS,
    PROJECT,
    REGISTRY,
    USERNAME,
    TOKEN,
)
