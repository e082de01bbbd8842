import tempfile
from pathlib import Path

import pytest

from rayservice.pod import protocol
from rayservice.pod.files import PodFiles


@pytest.fixture
def new_files():
    """Makes one pod's folders, with a path short enough for a Unix socket."""
    with tempfile.TemporaryDirectory() as root:

        def make(runtime=None, token="token"):
            run, secret = tempfile.mkdtemp(dir=root), tempfile.mkdtemp(dir=root)
            Path(secret, protocol.CONTROL_TOKEN).write_text(token)
            if runtime:
                Path(secret, protocol.RUNTIME).write_text(runtime)
            return PodFiles(run, secret)

        yield make
