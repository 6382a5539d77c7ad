import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from whisper_ray.cluster.scheduling import batch_policy, leave_batch_policy

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the policies are Linux's")


def policy_of_a_child():
    asks = [sys.executable, "-c", "import os; print(os.sched_getscheduler(0))"]
    return int(subprocess.check_output(asks))


def test_what_is_started_meanwhile_has_the_batch_policy_and_can_leave_it():
    def leaves():
        leave_batch_policy()
        return os.sched_getscheduler(0)

    with batch_policy(), ThreadPoolExecutor(1) as pool:
        assert policy_of_a_child() == os.SCHED_BATCH
        assert pool.submit(leaves).result() == os.SCHED_OTHER
    assert policy_of_a_child() == os.SCHED_OTHER


def test_a_policy_that_the_user_chose_stands():
    def under_their_own():
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        with batch_policy():
            meanwhile = os.sched_getscheduler(0)
        return meanwhile, os.sched_getscheduler(0)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(under_their_own).result() == (os.SCHED_IDLE, os.SCHED_IDLE)
