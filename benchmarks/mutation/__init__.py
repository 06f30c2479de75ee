"""The mutation benchmark: correct kernels of new families, and a mechanical mutator."""
