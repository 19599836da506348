import os
import subprocess
import tempfile
from pathlib import Path

import pytest

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change accounts and make cgroups")


class StubGpus:
    """See nvml_stub.c."""

    def __init__(self, library, folder):
        self._folder = folder
        self.env = {"LD_LIBRARY_PATH": str(library), "NVML_STUB": str(folder), "SLICEQ_NVML": "true"}
        self.set("count", 4)

    def set(self, name, value):
        (self._folder / "draft").write_text(str(value))
        (self._folder / "draft").replace(self._folder / name)


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    folder, name = tmp_path_factory.mktemp("nvml"), "libnvidia-ml.so.1"
    source = Path(__file__).with_name("nvml_stub.c")
    subprocess.run(["gcc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", folder / name, source], check=True)
    return folder


@pytest.fixture
def gpus(nvml_library, tmp_path_factory):
    return StubGpus(nvml_library, tmp_path_factory.mktemp("gpus"))


@pytest.fixture
def open_folder():
    """Any account can enter it, unlike pytest's own."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
