"""Small clips, whose frames carry their own numbers."""

from fractions import Fraction

import av
import numpy as np


def numbered(number, size=(64, 48)):
    """RGB, with the number's eight bits as black and white stripes, over a band that moves."""
    bits = np.unpackbits(np.uint8([number])) * 255
    frame = np.tile(np.repeat(bits, size[0] // 8)[None, :, None], (size[1], 1, 3))
    frame[size[1] // 2 :] = ((np.arange(size[0]) + 2 * number) % 32 * 8)[:, None]
    return frame


def number_of(picture):
    return int(np.packbits(picture.rgb((8, 8))[1, :, 1] > 128)[0])


def write_clip(
    path, frames, codec="libx264", fps=10, times=None, sound=0, adjust=None, muxer=None, **options
):
    """`frames` is a count, RGB arrays or PyAV frames; `sound` is seconds of silence; `adjust` gets the stream."""
    frames = [numbered(number) for number in range(frames)] if isinstance(frames, int) else frames
    frames = [
        av.VideoFrame.from_ndarray(one, "rgb24") if isinstance(one, np.ndarray) else one for one in frames
    ]
    with av.open(str(path), "w", options=muxer or {}) as container:
        stream = container.add_stream(
            codec, fps, {name.replace("_", "-"): value for name, value in options.items()}
        )
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.thread_count = frames[0].width, frames[0].height, 1
        encoder.pix_fmt = {"mjpeg": "yuvj420p", "png": "rgb24"}.get(codec, "yuv420p")
        if adjust:
            adjust(stream)
        audio = container.add_stream("aac", 8000, layout="mono") if sound else None
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = round(times[index] * fps) if times else index, 1 / Fraction(fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*audio.encode(silence), *audio.encode()])
    return path
