def wide_load(x):
    return x * x
