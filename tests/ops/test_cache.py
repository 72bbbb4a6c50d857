import runpy
import shutil
from pathlib import Path

import vision.ops

KERNEL = """
from pathlib import Path
from runpy import run_path

ANSWER = run_path(str(Path(__file__).with_name("simd.py")))["ANSWER"]
kernel = run_path(str(Path(__file__).with_name("threads.py")))["kernel"]

@kernel
def answer():
    return ANSWER
"""


def test_a_cached_kernel_is_reused_until_the_vector_code_changes(tmp_path):
    shutil.copy(Path(vision.ops.__file__).with_name("threads.py"), tmp_path)
    (tmp_path / "user.py").write_text(KERNEL)
    outcomes = []
    for value in (1, 1, 2):
        (tmp_path / "simd.py").write_text(f"ANSWER = {value}")
        answer = runpy.run_path(str(tmp_path / "user.py"), run_name="__main__")["answer"]
        outcomes.append((answer(), len(answer.stats.cache_hits)))
    assert outcomes == [(1, 0), (1, 1), (2, 0)]
