"""Just enough of the DevTools protocol to give headless Chromium real mouse, touch and key events."""

import json
import os
import re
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


def _element(selector):
    return f"document.querySelector({json.dumps(selector)})"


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
        reply = self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def run(self, page, script):
        """`script` has each of the page's modules under its name, and takes the place of the main one."""
        data, modules = re.findall(r"<script[^>]*>(.*?)</script>", page, re.DOTALL)
        modules = modules[: modules.index("const $main =")]
        names = ", ".join(
            f"{name} = ${name}" for name in re.findall(r"^const \$(\w+) =", modules, re.MULTILINE)
        )
        return self.value(f"""(() => {{
            const elements = {{ data: {{ textContent: {json.dumps(data)} }}, verdict: {{}} }};
            const document = {{ getElementById: id => elements[id] }};
            {modules}
            {{ const {names}; {script} }}
        }})()""")

    def text(self, selector):
        """With single spaces."""
        return " ".join(self.value(f"{_element(selector)}.textContent").split())

    def settle(self):
        """Wait for the frame in which a page shows what has been done to it."""
        self.value("new Promise(done => requestAnimationFrame(done))")

    def place(self, selector, across=0.5, down=0.5):
        """A point of an element, which is brought into sight."""
        self.value(f"{_element(selector)}.scrollIntoView({{block: 'nearest', inline: 'nearest'}})")
        box = self.value(f"{_element(selector)}.getBoundingClientRect().toJSON()")
        return {"x": box["x"] + box["width"] * across, "y": box["y"] + box["height"] * down}

    def point_at(self, *place):
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **self.place(*place))
        self.settle()

    def click(self, selector, across=0.5, down=0.5):
        self.drag(selector, (across, down))

    def drag(self, selector, *shares):
        """With the mouse, through some points of an element."""
        points, left = [self.place(selector, *share) for share in shares], {"button": "left", "clickCount": 1}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **points[0])
        self.call("Input.dispatchMouseEvent", type="mousePressed", **left, **points[0])
        for point in points[1:]:
            self.call("Input.dispatchMouseEvent", type="mouseMoved", button="left", buttons=1, **point)
        self.call("Input.dispatchMouseEvent", type="mouseReleased", **left, **points[-1])
        self.settle()

    def touch(self, selector, *shares):
        """A tap, or a finger's stroke through some points of an element."""
        for count, point in enumerate([self.place(selector, *share) for share in shares or [()]]):
            self.call(
                "Input.dispatchTouchEvent", type="touchMove" if count else "touchStart", touchPoints=[point]
            )
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
        self.settle()
        self.settle()

    def press(self, *keys, shift=False):
        for key in keys:
            for event in ("rawKeyDown", "keyUp"):
                self.call(
                    "Input.dispatchKeyEvent",
                    type=event,
                    key=key,
                    windowsVirtualKeyCode=KEYS[key],
                    modifiers=8 * shift,
                )
        self.settle()

    def type(self, selector, text):
        """In place of what a box holds."""
        self.value(f"{_element(selector)}.focus(), {_element(selector)}.select()")
        self.call("Input.insertText", text=text)
        self.settle()

    def pick(self, selector, label):
        self.value(f"""(list => {{
            list.value = [...list.options].find(option => option.text === {json.dumps(label)}).value;
            list.dispatchEvent(new Event("change"));
        }})({_element(selector)})""")
        self.settle()

    def download(self, selector, folder):
        """The file that a click gives."""
        self.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(folder))
        self.click(selector)
        while not any(event["state"] == "completed" for event in self.seen("Page.downloadProgress")):
            self._receive()
        return folder / self.seen("Page.downloadWillBegin")[-1]["suggestedFilename"]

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
    # Its sandbox cannot start as root, nor on GitHub's Ubuntu, which restricts user namespaces.
    flags += ["--no-sandbox"] if os.geteuid() == 0 or "GITHUB_ACTIONS" in os.environ else []
    # Chromium takes commands on descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", PROGRAM, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()
