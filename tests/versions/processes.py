"""Running code in a Python of its own."""

import subprocess
import sys
import textwrap


def python(code, *arguments, **options):
    """What `code` prints. A hang or a failure fails the test."""
    command = [sys.executable, "-c", textwrap.dedent(code), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
