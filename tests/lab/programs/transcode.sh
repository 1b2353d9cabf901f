# Transcodes a clip to H.264. Its length is fixed, so it does not look for /tmp/finish.
set -euo pipefail

# With these threads and flags, the output is the same on every CPU.
ffmpeg -nostdin -loglevel error -progress - -i /opt/clip.mkv \
    -c:v libx264 -threads 2 -x264-params cpu-independent=1 -bitexact /tmp/out.mp4 |
    sed -un -e '0,/^frame=[1-9]/s/^frame=[1-9]/working\n&/' -e 's/frame=\([1-9]\)/progress \1/p'
echo "result $(md5sum </tmp/out.mp4 | cut -d' ' -f1)"
