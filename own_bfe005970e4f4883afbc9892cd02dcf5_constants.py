CAP = 6


def twice(x):
    return 2 * x
