"""A second way to count primes, which shares nothing with the worker whose answer it checks."""

from math import isqrt


def count_primes(numbers: range) -> int:
    start, stop = max(2, numbers.start), numbers.stop
    if start >= stop:
        return 0
    maybe_prime = bytearray([1]) * (stop - start)
    for factor in range(2, isqrt(stop) + 1):
        first = max(factor * factor, start + -start % factor)
        maybe_prime[first - start :: factor] = bytes(len(range(first, stop, factor)))
    return maybe_prime.count(1)
