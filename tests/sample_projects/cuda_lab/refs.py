def twice(x):
    return 2 * x


def peak(x):
    return x.max(keepdim=True).astype("float32").astype("float8_e4m3fn")


def cases(rng, dtype):
    yield "one row", {"x": rng.standard_normal(64)}
