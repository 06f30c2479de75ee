"""Benchmarks of opparity's verdicts, on kernels that are correct or faulty by construction."""
