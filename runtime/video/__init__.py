"""Video through PyAV: frames with real times, decoded and converted only when they are wanted.

for frame in read_frames("clip.mp4", every=1.0):
    print(frame.index, frame.time, frame.picture.rgb((224, 224)).shape)
"""

from runtime.video.picture import ArrayPicture, Picture
from runtime.video.reader import SUFFIXES, Frame, Video, VideoError, open_file, read_frames, timestamp

__all__ = [
    "SUFFIXES",
    "ArrayPicture",
    "Frame",
    "Picture",
    "Video",
    "VideoError",
    "open_file",
    "read_frames",
    "timestamp",
]
