"""The on-disk cache of compiled kernels."""

import os
import subprocess
import sys
from pathlib import Path

from bouts.core import jit, simd
from bouts.estimators.trees.bins import _assign_bins

MODULE_TEMPLATE = """
from bouts.core.jit import compile_inline, compile_kernel
{imports}

@{decorator}
def get_{name}():
    return {expression}
"""


def write_module(directory, name, expression, imports="", decorator="compile_inline"):
    source = MODULE_TEMPLATE.format(
        name=name, expression=expression, imports=imports, decorator=decorator
    )
    (directory / f"{name}.py").write_text(source)


def run_kernel(directory, setup_code=""):
    """Return the kernel's result and its cache hit count, from a new process."""
    code = "from outer import get_outer; print(get_outer(), len(get_outer.stats.cache_hits))"
    completed = subprocess.run(
        [sys.executable, "-B", "-c", setup_code + code],
        cwd=directory,
        env=os.environ | {"NUMBA_CACHE_DIR": str(directory / "cache")},
        capture_output=True,
        check=True,
    )
    return tuple(map(int, completed.stdout.split()))


def test_editing_an_indirectly_inlined_helper_invalidates_the_cache(tmp_path):
    write_module(tmp_path, "inner", "1")
    write_module(tmp_path, "middle", "get_inner()", "from inner import get_inner")
    write_module(
        tmp_path, "outer", "get_middle()", "from middle import get_middle", "compile_kernel"
    )
    assert run_kernel(tmp_path) == (1, 0)
    assert run_kernel(tmp_path) == (1, 1)
    write_module(tmp_path, "inner", "2")
    assert run_kernel(tmp_path) == (2, 0)


def test_every_kernel_depends_on_jit_and_simd_sources():
    paths = set(map(Path, jit._find_source_files(_assign_bins.py_func)))
    assert {Path(jit.__file__), Path(simd.__file__)} <= paths


def test_a_failed_save_runs_the_kernel_and_leaves_no_stale_code(tmp_path):
    write_module(tmp_path, "outer", "1", decorator="compile_kernel")
    assert run_kernel(tmp_path) == (1, 0)
    write_module(tmp_path, "outer", "20", decorator="compile_kernel")
    # The limit admits the cache's index, but not the machine code.
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)); "
    assert run_kernel(tmp_path, limit) == (20, 0)
    assert run_kernel(tmp_path) == (20, 0)
