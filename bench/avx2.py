"""Wide data with our kernels and the peers all held to AVX2, as on most laptops."""

import argparse
import os
import sys

from threadpoolctl import threadpool_info

from . import FLAGS, HASWELL, data, grid
from .grid import Cell
from .peers import faiss

TARGET = 2
AVX2_ONLY = {
    **HASWELL,
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
REAL = [Cell("mnist_t10k_pixels", "float32", 20), Cell("emb_cifar10_0", "float32", 100)]
OTHERS = [
    Cell("uniform-30000x64", "float64", 20),
    Cell("heavy-30000x128", "float32", 5),
    Cell("gaussian-30000x384", "float32", 20),
    Cell("clustered-20000x384", "float64", 100),
    Cell("lowrank-12000x1024", "float32", 20),
    Cell("minilm", "float32", 20),
    Cell("minilm", "float32", 100),
]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m bench avx2", description=__doc__)
    parser.add_argument("words", nargs="*", help=grid.WORDS)
    words = parser.parse_args(argv).words
    if "avx2" not in FLAGS:
        parser.error("this needs Linux and a CPU with AVX2")
    if not AVX2_ONLY.items() <= os.environ.items():  # the libraries read these as they load
        print("Starting again with every library held to AVX2.\n", flush=True)
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | AVX2_ONLY)
    blas = {library["architecture"] for library in threadpool_info() if "architecture" in library}
    print(f"FAISS reports {faiss.get_compile_options().strip()}, and OpenBLAS {', '.join(blas)}.\n")
    grid.run(grid.named((REAL if data.folder() else []) + OTHERS, words), TARGET, TARGET)
