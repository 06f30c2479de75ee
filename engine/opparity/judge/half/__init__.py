"""Further tests for float16 and bfloat16, where the tolerance is several percent wide."""
