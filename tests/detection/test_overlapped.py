import time

import pytest

from fedids import FedidsError
from fedids.detection.overlapped import overlapped


def test_results_keep_their_order_and_come_before_a_fault():
    def batches():
        yield from range(7)
        raise FedidsError("line 8 is bad")

    results = []
    with pytest.raises(FedidsError, match="line 8"):
        results.extend(overlapped(lambda number: time.sleep(0.01 * (number % 2 == 0)) or number, batches()))
    assert results == list(range(7))


def test_reading_stays_only_a_few_batches_ahead():
    batches = iter(range(100))
    next(overlapped(str, batches))
    assert next(batches) == 3
