"""The model APIs that the proxy speaks, each as its own specification has it.

To add one, write a module here with a class that fulfils `api.Api`, and add that to `APIS`. The
proxy then serves its route, and meters and records its calls. Code elsewhere never asks which API a
call is on: it asks the call's `Api` what it needs to know. `soma_bench.messages` goes by the shape
of a message, so it changes only for a new shape.

Where a provider or a server departs from a specification, that goes in `_providers`.
"""

from soma_bench._model.work import Wire
from soma_bench._wires.api import Api
from soma_bench._wires.chat import ChatCompletions
from soma_bench._wires.messages import Messages
from soma_bench._wires.responses import Responses

APIS: dict[Wire, Api] = {api.wire: api for api in (ChatCompletions(), Responses(), Messages())}
