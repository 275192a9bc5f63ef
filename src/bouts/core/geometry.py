"""Geometry of 3-D vectors. Components lie along the first axis, except in `rotate_points`."""

import numpy as np

from bouts.core.arrays import Floats, divide_or_zero


def compute_norms(vectors: Floats) -> Floats:
    """Return the Euclidean norm of each vector."""
    return np.sqrt(np.square(vectors).sum(axis=0))


def normalize_vectors(vectors: Floats) -> Floats:
    """Return unit vectors; a zero vector stays zero."""
    return divide_or_zero(vectors, compute_norms(vectors))


def compute_angles_deg(a: Floats, b: Floats) -> Floats:
    """Return the angles between `a` and `b`, by arctan2, which is accurate for small angles."""
    cross = (a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])
    dot = a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
    return np.degrees(np.arctan2(compute_norms(np.stack(cross)), dot))


def rotate_points(points: Floats, axis: Floats, angle_rad: Floats | float) -> Floats:
    """Rotate about a unit `axis` by Rodrigues' formula. Components lie along the last axis."""
    along = axis * (axis * points).sum(axis=-1, keepdims=True)
    return along + (points - along) * np.cos(angle_rad) + np.cross(axis, points) * np.sin(angle_rad)
