"""The machine's own Chromium, headless, which can resolve no host but loopback."""

import os
import shutil

CHROMIUM = shutil.which(os.environ.get("CHROMIUM", "chromium"))


def launch(playwright):
    flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    return playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
