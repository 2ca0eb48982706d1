"""What any compressor is shown of a request, and how its answer becomes the request to send."""

from soma_bench._wires.view import Unsendable
from soma_bench.protection._hiding import Hidden, Protection
from soma_bench.protection._probe import CHAT_ONLY, needs_chat_view
from soma_bench.protection._showing import Showing, compress

__all__ = [
    "CHAT_ONLY",
    "Hidden",
    "Protection",
    "Showing",
    "Unsendable",
    "compress",
    "needs_chat_view",
]
