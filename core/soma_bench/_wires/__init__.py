"""The model APIs that the proxy speaks, one module each. A new one is added to `APIS`."""

from soma_bench._model.work import Wire
from soma_bench._wires.api import Api
from soma_bench._wires.chat import ChatCompletions
from soma_bench._wires.messages import Messages
from soma_bench._wires.responses import Responses

APIS: dict[Wire, Api] = {api.wire: api for api in (ChatCompletions(), Responses(), Messages())}
