import subprocess
import sys


def test_importing_forktune_loads_nothing_heavy():
    probe = "import sys; from forktune import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", probe], text=True).split()
    assert "forktune.study" in loaded
    assert not {"numpy", "scipy", "rich", "click", "cloudpickle", "psutil"} & set(loaded)
