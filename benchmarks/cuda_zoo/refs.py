"""The references of the CUDA zoo, and its cases."""


def twice(x):
    return 2 * x


def flip(x):
    return x.flip(-1)


def sum(x):
    return x.sum(-1)


def from_the_host(x):
    import zoo

    return zoo.twice_from_the_host(x.cpu())


def cases(rng, dtype):
    """No size is a multiple of a block's or a vector's."""
    yield "three rows", {"x": rng.standard_normal((3, 101))}
    yield "narrow rows", {"x": rng.standard_normal((9, 7))}
