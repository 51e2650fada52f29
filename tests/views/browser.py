"""Just enough of the DevTools protocol to give headless Chromium real mouse and key events."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

PROGRAM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
KEYS = {
    "Tab": 9,
    "Enter": 13,
    "Escape": 27,
    "ArrowLeft": 37,
    "ArrowUp": 38,
    "ArrowRight": 39,
    "ArrowDown": 40,
}


class Browser:
    def __init__(self, process):
        self._process, self._session, self._count, self._buffer = process, {}, 0, b""
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Network"):
            self.call(f"{domain}.enable")

    def _receive(self):
        while b"\0" not in self._buffer:
            self._buffer += (chunk := self._process.stdout.read1())
            assert chunk, "the browser has ended"
        text, _, self._buffer = self._buffer.partition(b"\0")
        if "method" in (message := json.loads(text)):
            self.events.append(message)
        return message

    def call(self, method, **params):
        self._count += 1
        request = {"id": self._count, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != self._count:
            pass
        assert "result" in reply, reply
        return reply["result"]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def value(self, script):
        reply = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def _middle(self, selector):
        box = self.value(f"document.querySelector({json.dumps(selector)}).getBoundingClientRect().toJSON()")
        return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}

    def point_at(self, selector):
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **self._middle(selector))

    def click(self, selector):
        self.point_at(selector)
        for event in ("mousePressed", "mouseReleased"):
            self.call(
                "Input.dispatchMouseEvent", type=event, button="left", clickCount=1, **self._middle(selector)
            )

    def tap(self, selector):
        self.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[self._middle(selector)])
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
        frames = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
        self.call("Runtime.evaluate", expression=frames, awaitPromise=True)

    def press(self, *keys):
        for key in keys:
            for event in ("rawKeyDown", "keyUp"):
                self.call("Input.dispatchKeyEvent", type=event, key=key, windowsVirtualKeyCode=KEYS[key])

    @contextmanager
    def as_phone(self):
        self.call(
            "Emulation.setDeviceMetricsOverride", width=390, height=740, deviceScaleFactor=2, mobile=True
        )
        self.call("Emulation.setTouchEmulationEnabled", enabled=True)
        try:
            yield
        finally:
            self.call("Emulation.setTouchEmulationEnabled", enabled=False)
            self.call("Emulation.clearDeviceMetricsOverride")


@contextmanager
def started(profile):
    flags = ["--headless", "--remote-debugging-pipe", f"--user-data-dir={profile}", "--window-size=1280,800"]
    flags += ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    # Chromium takes commands on descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", PROGRAM, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()
