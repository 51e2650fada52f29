"""Running a network one step at a time, with the bits of the whole sequence."""

from nnspec.streaming.frames import FrameProgram, Frames
from nnspec.streaming.stream import Carrying, Stream

__all__ = ["Carrying", "FrameProgram", "Frames", "Stream"]
