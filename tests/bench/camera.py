"""A camera service, run in a pod: BEGIN_EPOCH_S DURATION_S.

It analyses a few frames a second. When something moves, it takes five times as many and records
them in memory. No frame is dropped. At its end it prints how late each was, in milliseconds.
"""

import json
import random
import sys
import time
import zlib
from collections import deque

FRAME_BYTES, THUMBNAIL_BYTES, KEPT_FRAMES = 2**20, 2**15, 100
RESTING_FPS, MOVING_FPS = 4, 20
BURST_S, BURST_EVERY_S = 20, 100


def schedule(duration_s):
    """Each frame's time, and whether something moves in it."""
    dice, due_s = random.Random(1), 0
    for period_s in range(0, duration_s, BURST_EVERY_S):
        burst_s = period_s + dice.uniform(0, BURST_EVERY_S - BURST_S)
        while due_s < min(duration_s, period_s + BURST_EVERY_S):
            moves = burst_s <= due_s < burst_s + BURST_S
            yield due_s, moves
            due_s += 1 / (MOVING_FPS if moves else RESTING_FPS)


def main(begin_epoch_s, duration_s):
    sensor = bytearray(random.randbytes(FRAME_BYTES))
    kept = deque((bytes(sensor) for _ in range(KEPT_FRAMES)), KEPT_FRAMES)
    recording, late_ms = [], []
    begin_s = time.monotonic() + begin_epoch_s - time.time()
    for due_s, moves in schedule(duration_s):
        time.sleep(max(0, begin_s + due_s - time.monotonic()))
        frame = bytes(sensor)
        zlib.crc32(frame, zlib.crc32(kept[0]))
        zlib.compress(frame[:THUMBNAIL_BYTES], 1)
        if moves:
            recording.append(frame)
        else:
            recording.clear()
            kept.append(frame)
        late_ms.append(round(1000 * (time.monotonic() - begin_s - due_s), 1))
    print(json.dumps(late_ms))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
