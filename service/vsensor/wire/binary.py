"""The binary form: a header, the channels' names, then little-endian arrays, row by row."""

import math
import struct
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vsensor.engine.results import Floats
from vsensor.errors import VsensorError
from vsensor.models.card import MAX_CHANNELS
from vsensor.streams.frames import Frame, Reply

_FRAME = struct.Struct("<4sIqdII")  # Magic, rows, index, time, channels, bytes of names.
_REPLY = struct.Struct("<4sIqqII")  # Magic, rows, index, stored, channels, bytes of names.
_MAX_NAME_BYTES = 65_536


class DecodedReply(NamedTuple):
    """The arrays are (time, channel)."""

    stored: int
    first_row: int
    channels: tuple[str, ...]
    value: Floats
    sigma: Floats
    source: NDArray[np.uint8]


def encode_frame(frame: Frame) -> bytes:
    names = _pack_names(frame.channels)
    index, time_ms = (-1 if frame.index is None else frame.index, math.nan if frame.time_ms is None else frame.time_ms)
    header = _FRAME.pack(b"VSF1", len(frame.values), index, time_ms, len(frame.channels), len(names))
    return header + names + frame.values.astype("<f4", copy=False).tobytes()


def decode_frame(data: bytes) -> Frame:
    if len(data) < _FRAME.size or not data.startswith(b"VSF1"):
        raise _bad("A binary frame begins with a header of 32 bytes, the first four being VSF1. Send JSON as text.")
    _, rows, index, time_ms, width, name_bytes = _FRAME.unpack_from(data)
    if not (rows and 0 < width <= MAX_CHANNELS and name_bytes <= _MAX_NAME_BYTES):
        raise _bad(
            f"The header gives {rows} rows, {width} channels and {name_bytes} bytes of names. A frame has at least one "
            f"row, 1 to {MAX_CHANNELS} channels and at most {_MAX_NAME_BYTES} bytes of names, all little-endian."
        )
    body = _FRAME.size + name_bytes
    if len(data) != body + 4 * rows * width:
        raise _bad(f"The frame has {len(data)} bytes, but its header implies {body + 4 * rows * width}.")
    names = _unpack_names(data[_FRAME.size : body])
    if len(names) != width:
        raise _bad(f"The header gives {width} channels, but {len(names)} names follow it. End each with a zero byte.")
    values = np.ndarray((rows, width), "<f4", data, body)
    return Frame(names, values, None if index == -1 else index, None if math.isnan(time_ms) else time_ms)


def encode_reply(reply: Reply) -> bytes:
    names, value, sigma, source = reply.replaced()
    packed = _pack_names(names)
    header = _REPLY.pack(b"VSR1", len(source), reply.results.index, reply.stored, len(names), len(packed))
    return b"".join([header, packed, value.tobytes(), sigma.tobytes(), source.tobytes()])


def decode_reply(data: bytes) -> DecodedReply:
    _, rows, index, stored, width, name_bytes = _REPLY.unpack_from(data)
    body = _REPLY.size + name_bytes
    value, sigma = np.ndarray((2, rows, width), "<f4", data, body)
    source = np.ndarray((rows, width), np.uint8, data, body + 8 * rows * width)
    return DecodedReply(stored, index, _unpack_names(data[_REPLY.size : body]), value, sigma, source)


@lru_cache(maxsize=256)
def _pack_names(names: tuple[str, ...]) -> bytes:
    packed = b"".join(name.encode() + b"\0" for name in names)
    return packed + bytes(-len(packed) % 4)


@lru_cache(maxsize=256)
def _unpack_names(packed: bytes) -> tuple[str, ...]:
    try:
        names = tuple(name for name in packed.decode().split("\0") if name)
    except UnicodeDecodeError as error:
        raise _bad("The channels' names are not UTF-8.") from error
    if len(set(names)) < len(names):
        raise _bad("The frame names a channel twice.")
    return names


def _bad(message: str) -> VsensorError:
    return VsensorError(message, "bad_frame")
