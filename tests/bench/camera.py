"""A camera service, run in a pod. GET /BEGIN_EPOCH_S/DURATION_S has it film for a while.

It analyses a few frames a second. When something moves, it takes five times as many and records
them in memory. No frame is dropped. It answers with how late each was, and the CPU that each took.
"""

import json
import random
import socket
import time
import zlib
from collections import deque

PORT = 8080
FRAME_BYTES, THUMBNAIL_BYTES, KEPT_FRAMES = 2**20, 2**15, 100
RESTING_FPS, MOVING_FPS = 4, 20
FIRST_BURST_S, BURST_S, BURST_EVERY_S = 20, 20, 100


def schedule(duration_s):
    """Each frame's time, and whether something moves in it."""
    due_s = 0
    while due_s < duration_s:
        moves = (due_s - FIRST_BURST_S) % BURST_EVERY_S < BURST_S
        yield due_s, moves
        due_s += 1 / (MOVING_FPS if moves else RESTING_FPS)


def film(sensor, kept, begin_epoch_s, duration_s):
    recording, late_ms, cpu_ms = [], [], []
    begin_s = time.monotonic() + begin_epoch_s - time.time()
    for due_s, moves in schedule(duration_s):
        time.sleep(max(0, begin_s + due_s - time.monotonic()))
        cpu_s = time.process_time()
        frame = bytes(sensor)
        zlib.crc32(frame, zlib.crc32(kept[0]))
        zlib.compress(frame[:THUMBNAIL_BYTES], 1)
        if moves:
            recording.append(frame)
        else:
            recording.clear()
            kept.append(frame)
        late_ms.append(1000 * (time.monotonic() - begin_s - due_s))
        cpu_ms.append(1000 * (time.process_time() - cpu_s))
    return {"late_ms": late_ms, "cpu_ms": cpu_ms}


def main():
    sensor = bytearray(random.randbytes(FRAME_BYTES))
    kept = deque((bytes(sensor) for _ in range(KEPT_FRAMES)), KEPT_FRAMES)
    server = socket.create_server(("", PORT))
    print("ready", flush=True)
    while True:
        with server.accept()[0] as caller:
            times = map(int, caller.recv(4096).split()[1].split(b"/")[1:])
            frames = film(sensor, kept, *times)
            caller.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(frames).encode())


if __name__ == "__main__":
    main()
