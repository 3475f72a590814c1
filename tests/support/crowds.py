"""Detections of a made-up crowd, with the truth about who is who."""

import numpy as np


def crowd(people, frames, seed=0):
    """Yields each frame's boxes, scores and identities. A false alarm's identity is -1.

    People wander over a 1080p picture. One who is behind another scores low, or is missed.
    """
    random = np.random.default_rng(seed)
    centres, speeds = random.uniform(0, (1920, 1080), (people, 2)), random.normal(0, 3, (people, 2))
    reach = random.uniform(50, 110, (people, 1)) * (0.4, 1)
    for _ in range(frames):
        speeds += random.normal(0, 0.15, speeds.shape)
        centres += speeds
        speeds[(centres < 0) | (centres > (1920, 1080))] *= -1
        shared = np.minimum(*_pairs(centres + reach)) - np.maximum(*_pairs(centres - reach))
        hidden = np.tril(shared.clip(0).prod(2), -1).max(1) / (4 * reach.prod(1))
        scores = np.minimum(0.85 - hidden + random.normal(0, 0.05, people), 1)
        boxes = np.hstack([centres - reach, centres + reach]) + random.normal(0, 2, (people, 4))
        alarms = random.uniform(0, (1920, 1080), (people // 5, 2))
        boxes = np.vstack([boxes, np.hstack([alarms, alarms + 60])])
        scores = np.append(scores, random.uniform(0.1, 0.3, len(alarms)))
        identities = np.append(np.arange(people), [-1] * len(alarms))
        seen = np.argsort(-scores)[: (scores > 0.1).sum()]
        yield boxes[seen], scores[seen], identities[seen]


def _pairs(points):
    return points[:, None], points[None]


def id_switches(frames):
    """Each frame is its boxes' identities and their track ids, of which 0 is none."""
    last, switches = {}, 0
    for identities, ids in frames:
        for identity, track in zip(identities.tolist(), ids.tolist(), strict=True):
            if identity >= 0 and track:
                switches += last.get(identity, track) != track
                last[identity] = track
    return switches
