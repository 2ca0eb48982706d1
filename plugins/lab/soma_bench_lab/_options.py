"""The options of the `miner` commands."""

from pathlib import Path

from attrs import evolve

from soma_bench import Option

MINERS = Option[tuple[str, ...]](
    "miners",
    str,
    (),
    "The miners to replay. Each is a file, a folder, a package or a name.",
    multiple=True,
    positional=True,
    metavar="[NAME=]MINER...",
    catalog="miners",
)
FILE = Option[str](
    "file",
    str,
    "",
    "A miner's file, folder or name.",
    positional=True,
    required=True,
    metavar="MINER",
    catalog="miners",
)
CHECKED = evolve(FILE, required=False)
"""A compressor's own option may name the miner instead."""
NEW_FILE = Option[Path](
    "file", Path, Path("my_miner.py"), "The file to write.", positional=True, metavar="FILE"
)
EXPORTED = Option[Path | None](
    "output",
    Path,
    None,
    "The new file. Default: one named after the variant, in this folder.",
    metavar="FILE",
    short="-o",
)
FROM = Option[tuple[Path, ...]](
    "from",
    Path,
    (),
    "The recorded conversations to read: a run's folder, an agent's own log, a trajectory, a "
    "JSON Lines file, or a folder of such files. Repeatable. Default: the bundled samples.",
    multiple=True,
    metavar="PATH",
)
ARM = Option[tuple[str, ...]](
    "arm",
    str,
    (),
    "Read only this arm of a recorded run. Repeatable.",
    multiple=True,
    metavar="NAME",
)
JOBS = Option[int | None](
    "jobs", int, None, "Processes that replay at once. Default: one for each core.", minimum=1
)
MAX_CUT = Option[float](
    "max_cut",
    float,
    0.02,
    "Rank a miner last if it cuts more than this share of the text that the agent needed later.",
    minimum=0,
    below=1,
    metavar="SHARE",
)
HOLD_OUT = Option[float](
    "hold_out",
    float,
    0.0,
    "Keep this share of the conversations, such as 0.3, out of the ranking, and report it "
    "separately as a check.",
    minimum=0,
    below=1,
    metavar="SHARE",
)
TOKENIZER = Option[str](
    "tokenizer",
    str,
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "The tokenizer that counts tokens: a Hugging Face Hub name, a tokenizer.json, or `none` "
    "to count 4 bytes as a token.",
    env=("SOMA_TOKENIZER",),
    metavar="NAME|FILE",
)
HTML = Option[Path | None](
    "html", Path, None, "Write a page that shows what was cut from each call.", metavar="FILE"
)
KEEP = Option[Path | None](
    "output_dir", Path, None, "Keep each miner's log and outgoing messages here.", metavar="DIR"
)
PORT = Option[int]("port", int, 8000, "The loopback port; 0 takes a free one.", minimum=0)
