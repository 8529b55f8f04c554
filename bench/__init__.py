"""Benchmarks. Each command is a module with ``main(argv)``; ``python -m bench --help`` lists them."""
