"""The wax bench with its own timers, its console, its metrics and a notification channel."""

import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.harness.bench import EXAMPLES, RunningSite
from tests.harness.peers import Julabo, ModbusServer, float32
from tests.harness.waiting import free_port


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received += 1
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def running_bench(folder):
    """A `RunningSite` with `console` and `metrics` (URLs), and `webhook.received`."""
    with ExitStack() as stack:
        heater, guard, bath = map(stack.enter_context, (ModbusServer(), ModbusServer(), Julabo()))
        heater.input[0], guard.input[0], guard.discrete[0] = 215, float32(21.5), True
        webhook = stack.enter_context(HTTPServer(("127.0.0.1", 0), _Webhook))
        webhook.received = 0
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        stack.callback(webhook.shutdown)

        console, metrics = free_port(), free_port()
        files = {path.name: path.read_text() for path in (EXAMPLES / "wax-bench").glob("*.toml")}
        text = files["site.toml"]
        for old, new in {5020: heater.port, 5021: guard.port, 9999: bath.port}.items():
            text = text.replace(f':{old}"', f':{new}"')
        text = text.replace(':7441"', f':{console}"\nmetrics = "127.0.0.1:{metrics}"')
        files["site.toml"] = text + '\n[notify.hook]\nurl = { file = "hook.url" }\n'
        files["hook.url"] = f"json://127.0.0.1:{webhook.server_port}/"

        site = stack.enter_context(RunningSite(folder, files))
        (site.folder / "hook.url").chmod(0o600)
        site.console, site.metrics = (f"http://127.0.0.1:{port}" for port in (console, metrics))
        site.webhook = webhook
        yield site.start()
