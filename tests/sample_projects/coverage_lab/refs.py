def square(x, *_):
    return x * x


def signed(x, sign):
    return -x * x if sign == "minus" else x * x
