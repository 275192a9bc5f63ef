"""Biovision Hierarchy: a skeleton, then each frame's joint angles. It is read as positions."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from bouts.core.arrays import Floats
from bouts.core.clock import Clock
from bouts.core.durations import round_rate_hz
from bouts.core.errors import InputError
from bouts.data.sensors import AXES
from bouts.readers.columns import OTHER_UNIT, parse_heading
from bouts.readers.files import File
from bouts.readers.options import ReadOptions
from bouts.readers.source import Source, make_uniform_times_ns

MAX_JOINTS = 1000
_MAX_BYTES = 1 << 30
_BLOCK_FRAMES = 4096
_MOTION = re.compile(
    r"^\s*MOTION\s+Frames\s*:\s*(\d+)\s+Frame\s+Time\s*:\s*([\d.e+-]+)", re.I | re.M
)


class _Joint(NamedTuple):
    name: str
    parent: int
    offset: list[float]
    channels: list[str]


def read(file: File, options: ReadOptions) -> Source | None:
    if not re.match(r"\s*HIERARCHY\s+ROOT\b", "\n".join(file.head_lines[:20]), re.I):
        return None
    text = file.read_text(_MAX_BYTES).replace("\r", "\n")
    try:
        if not (motion := _MOTION.search(text)) or not 1e-5 <= float(motion[2]) <= 1e4:
            raise ValueError("it lacks MOTION, with its frames and frame time")
        joints = _parse_skeleton(text[: motion.start()])
        channel_count = sum(len(joint.channels) for joint in joints)
        body = text[motion.end() :].strip()
        complete_lines, _, last_line = body.rpartition("\n")
        body = complete_lines if len(last_line.split()) < channel_count else body
        if not body:
            raise ValueError("it has no frames")
        values = np.loadtxt(io.StringIO(body), ndmin=2)
        if values.shape[1] != channel_count or not np.isfinite(values).all():
            raise ValueError(f"a frame should have {channel_count} finite numbers")
    except (ValueError, IndexError, StopIteration) as error:
        cause = str(error).partition(";")[0] or "its skeleton ends early"
        raise InputError(
            f"{file.display_name} is not valid BVH: {cause}. Export it again."
        ) from None
    rate_hz = round_rate_hz(1 / float(motion[2]))

    def read_frames() -> Iterator[pl.DataFrame]:
        for start in range(0, len(values), _BLOCK_FRAMES):
            block = values[start : start + _BLOCK_FRAMES]
            time_ns = make_uniform_times_ns(start, len(block), rate_hz)
            yield pl.DataFrame({"time": time_ns} | _compute_positions(joints, block))

    notes = []
    if len(values) < int(motion[1]):
        notes.append(f"It has {len(values):,} of the {motion[1]} frames that it declares.")
    units = {f"{joint.name}_{axis}": OTHER_UNIT for joint in joints for axis in AXES}
    return Source(read_frames, Clock(), nominal_rate_hz=rate_hz, units=units, notes=notes)


def _parse_skeleton(text: str) -> list[_Joint]:
    """Parse the hierarchy. An end site is named after its parent, as in `head_end`."""
    joints: list[_Joint] = []
    open_joints, names = [-1], set[str]()
    tokens = iter(re.findall(r"(?:ROOT|JOINT|End)\b[^\n{]*|[{}]|[^\s{}]+", text, re.I)[1:])
    for token in tokens:
        keyword, *arguments = token.lower().split(maxsplit=1)
        if keyword in ("root", "joint", "end"):
            parent = open_joints[-1]
            name = (
                f"{joints[parent].name}_end"
                if keyword == "end"
                else parse_heading(arguments[0]).key
            )
            name = f"{name}_{len(joints)}" if name in names else name
            if len(joints) == MAX_JOINTS:
                raise ValueError(f"it has more than the limit of {MAX_JOINTS:,} joints")
            names.add(name)
            open_joints.append(len(joints))
            joints.append(_Joint(name, parent, [0, 0, 0], []))
        elif keyword == "offset":
            joints[open_joints[-1]].offset[:] = [float(next(tokens)) for _ in AXES]
        elif keyword == "channels":
            channels = [next(tokens).lower() for _ in range(int(next(tokens)))]
            if invalid := [c for c in channels if not re.fullmatch("[xyz](position|rotation)", c)]:
                raise ValueError(f"{invalid[0]!r} is not a channel type")
            joints[open_joints[-1]].channels[:] = channels
        elif keyword == "}":
            open_joints.pop()
        elif keyword != "{":
            raise ValueError(f"{token[:40]!r} is not a keyword of a skeleton")
    if open_joints != [-1]:
        raise ValueError("its braces do not match")
    return joints


def _compute_positions(joints: list[_Joint], values: Floats) -> dict[str, Floats]:
    """Return the coordinates of all joints, by forward kinematics.

    Rotations apply in the order listed. A position channel replaces the joint's offset.
    """
    columns = iter(values.T)
    identity = np.tile(np.eye(3), (len(values), 1, 1))
    poses = {-1: (np.zeros((len(values), 3)), identity)}
    for index, joint in enumerate(joints):
        origin, parent_rotation = poses[joint.parent]
        offset = np.full(origin.shape, joint.offset, float)
        rotation = parent_rotation.copy()
        for channel, column in zip(joint.channels, columns, strict=False):
            axis = AXES.index(channel[0])
            if channel.endswith("position"):
                offset[:, axis] = column
                continue
            cos, sin = np.cos(np.radians(column))[:, None], np.sin(np.radians(column))[:, None]
            first, second = rotation[..., axis - 2], rotation[..., axis - 1]
            first[:], second[:] = cos * first + sin * second, cos * second - sin * first
        poses[index] = (origin + np.einsum("tij,tj->ti", parent_rotation, offset), rotation)
    return {
        f"{joint.name}_{axis}": poses[index][0][:, axis_index]
        for index, joint in enumerate(joints)
        for axis_index, axis in enumerate(AXES)
    }
