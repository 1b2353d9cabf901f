"""Two processes keep rewriting a block in /dev/shm, each with as much memory of its own."""

import multiprocessing
import random
import sys
import zlib
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

MIB = 2**20
BLOCK_MIB = 56  # a container's /dev/shm holds 64
WORKERS = 2
LAST_PASS = int(sys.argv[1]) if sys.argv[1:] else None


def shifted(data, amount):
    return bytes(data).translate(bytes((value + amount) % 256 for value in range(256)))


def work(rank, block, barrier, results):
    noise = random.Random(rank)
    own = [noise.randbytes(MIB) for _ in range(BLOCK_MIB)]
    spans = [slice(mib * MIB, (mib + 1) * MIB) for mib in range(rank, BLOCK_MIB, WORKERS)]
    for span in spans:
        block.buf[span] = noise.randbytes(MIB)

    def shift_all(amount):
        for index, data in enumerate(own):
            own[index] = shifted(data, amount)
        for span in spans:
            block.buf[span] = shifted(block.buf[span], amount)

    barrier.wait()
    passes = 0
    while not passes or not (passes == LAST_PASS or Path("/tmp/finish").exists()):
        shift_all(1)
        passes += 1
        if LAST_PASS and rank == 0:
            print("progress", passes, flush=True)
    # With the passes taken off again, the result is the same however many there were.
    shift_all(-passes)
    results.put(sum(map(zlib.crc32, own)))


def main():
    block = SharedMemory(create=True, size=BLOCK_MIB * MIB)
    barrier, results = multiprocessing.Barrier(WORKERS + 1), multiprocessing.Queue()
    for rank in range(WORKERS):
        multiprocessing.Process(target=work, args=(rank, block, barrier, results)).start()
    barrier.wait()
    print("working", flush=True)
    print("result", sum(results.get() for _ in range(WORKERS)), zlib.crc32(block.buf))
    block.unlink()


if __name__ == "__main__":
    main()
