"""Make and cache the "minilm" set: all-MiniLM-L6-v2 over sentences from local docstrings."""

import argparse
import ast
import importlib.util
import os
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import numpy as np

MODEL = "Xenova/all-MiniLM-L6-v2"  # the ONNX export of sentence-transformers/all-MiniLM-L6-v2
TEXTS = 32_000
BATCH = 128
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuoutlier-bench" / "minilm.npy"


def load(threads: int = 0) -> np.ndarray:
    """Unit vectors of 384 columns. The first call downloads the model and takes a few minutes."""
    if not CACHE.exists():
        vectors = embed(sentences(TEXTS), threads)
        CACHE.parent.mkdir(parents=True, exist_ok=True)
        np.save(partial := CACHE.with_name(f"{os.getpid()}.npy"), vectors)
        partial.replace(CACHE)
    return np.load(CACHE)


def docstrings() -> Iterator[str]:
    """Those of the standard library, and then those of the peers."""
    roots = [Path(sysconfig.get_path("stdlib"))]
    roots += [Path(importlib.util.find_spec(name).origin).parent for name in ("numpy", "sklearn", "scipy")]
    for root in roots:
        for path in sorted(root.rglob("*.py")):
            if {"site-packages", "test", "tests", "idle_test"}.isdisjoint(path.relative_to(root).parts):
                for node in ast.walk(ast.parse(path.read_bytes())):
                    if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                        yield ast.get_docstring(node) or ""


def sentences(count: int) -> list[str]:
    found: dict[str, None] = {}
    for text in docstrings():
        prose = re.findall(r"\b[A-Z][a-z]*(?:[ ,]+[\w'()-]+){3,19}\.(?!\S)", " ".join(text.split()))
        found.update(dict.fromkeys(prose))
        if len(found) >= count:
            return list(found)[:count]
    raise SystemExit(f"the local docstrings hold {len(found):,} sentences, and {count:,} are needed")


def embed(texts: list[str], threads: int) -> np.ndarray:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)
    tokens = [[token for token in tokenizer.encode(text).ids if token] for text in texts]  # 0 is padding
    lengths = np.array([len(row) for row in tokens])
    vectors = np.empty((len(texts), 384), np.float32)
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        for batch in np.array_split(rows, -(-len(rows) // BATCH)):
            ids = np.array([tokens[row] for row in batch], np.int64)
            feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
            vectors[batch] = model.run(None, feed)[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m bench embeddings", description=__doc__)
    parser.add_argument("--threads", type=int, default=0, help="0 takes them all")
    print(f"{len(load(parser.parse_args(argv).threads)):,} embeddings are in {CACHE}")
