"""Turns `conf` and `class_conf` into a threshold for each class."""

from collections.abc import Sequence

import numpy as np

from fusedet.spec.model import ids_among
from fusedet.spec.params import NmsParams
from fusedet.tasks.classes import unknown_class


def thresholds_by_id(params: NmsParams, names: Sequence[str], model_name: str) -> np.ndarray:
    thresholds = np.full(len(names), params.conf)
    for wanted, own in (params.class_conf or {}).items():
        if not (ids := ids_among(names, wanted)):
            raise unknown_class(wanted, model_name)
        thresholds[ids] = own
    return thresholds
