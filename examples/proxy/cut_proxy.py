"""A forwarding proxy that cuts the middle out of long tool output, on all three model APIs."""

import argparse
import json
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

# These describe one connection, so they are not passed on to the next.
NOT_FORWARDED = {"connection", "content-length", "host", "keep-alive", "transfer-encoding"}


def shortened(output, limit):
    """Tool output is a text or a list of parts. The same output is always cut in the same way,
    or each call would break the provider's prompt cache."""
    if isinstance(output, list):
        return [
            part | {"text": shortened(part["text"], limit)} if "text" in part else part
            for part in output
        ]
    if not isinstance(output, str) or len(output) <= limit:
        return output
    half = limit // 2
    return f"{output[:half]}\n[{len(output) - 2 * half} characters cut]\n{output[-half:]}"


def tool_outputs(request):
    """Each object that holds a tool's output, with the key that it is under."""
    for item in request.get("messages") or request.get("input") or []:
        match item:
            case {"role": "tool", "content": _}:  # Chat Completions
                yield item, "content"
            case {"type": "function_call_output" | "custom_tool_call_output"}:  # Responses
                yield item, "output"
            case {"role": "user", "content": list(blocks)}:  # Anthropic Messages
                for block in blocks:
                    if block.get("type") == "tool_result" and "content" in block:
                        yield block, "content"


class Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.forward(None)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        for holder, key in tool_outputs(request):
            holder[key] = shortened(holder[key], options.limit)
        self.forward(json.dumps(request).encode())

    def forward(self, body):
        """The headers hold the attempt's token, by which the meter knows whom to bill."""
        headers = {k: v for k, v in self.headers.items() if k.lower() not in NOT_FORWARDED}
        with closing(HTTPConnection(urlsplit(options.upstream).netloc)) as upstream:
            try:
                upstream.request(self.command, self.path, body, headers)
                self.relay(upstream.getresponse())
            except (OSError, HTTPException):
                self.close_connection = True  # a reply that broke off must not look whole

    def relay(self, reply):
        """Each piece goes on as it comes, so that a stream stays a stream."""
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in NOT_FORWARDED:
                self.send_header(name, value)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        while piece := reply.read1():
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")
        self.log_request(reply.status)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--upstream", required=True, help="a root URL, without /v1")
    parser.add_argument("--limit", type=int, default=2000, help="characters kept of each output")
    options = parser.parse_args()
    ThreadingHTTPServer(("127.0.0.1", options.port), Proxy).serve_forever()
