def doubles(x):
    return 2 * x


def adds_sum(x):
    return x + x.sum()


def few(rng, dtype):
    for size in (7, 3, 1001):
        yield f"{size} elements", {"x": 1 + rng.random(size)}
