import numpy as np
import pytest

from fusedet.server.http.connection import ReadBackoff


def test_refused_connections_wake_one_by_one_and_within_retry_after():
    rests = ReadBackoff()
    seconds = np.array([rests.begin(100) for _ in range(1000)])
    assert seconds[0] == 0.25 and seconds.max() == 1
    assert np.diff(seconds[:300]) == pytest.approx(0.002)
    assert rests.begin(102) == 0.25  # once the crowd has gone
