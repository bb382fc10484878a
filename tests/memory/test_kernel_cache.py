import os
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import sys
import numpy as np
from memory.kernel import kernel

@kernel
def zeros(length):
    return len(np.zeros(length))

@kernel
def twice(length):
    return 2 * zeros(length)

print(zeros(3), "numba.np.arrayobj" in sys.modules)
try:
    zeros(-1)
except ValueError as error:
    print(error)
if zeros.stats.cache_hits:
    print(twice(3))
"""


def test_a_cached_kernel_loads_without_numbas_compiler_and_can_still_be_linked(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[2])}
    compiled, loaded = (
        subprocess.check_output([sys.executable, tmp_path / "program.py"], env=environment, text=True)
        for _ in range(2)
    )
    assert compiled == "3 True\nnegative dimensions not allowed\n"
    assert loaded == "3 False\nnegative dimensions not allowed\n6\n"
