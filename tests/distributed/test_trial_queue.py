import math

from textsr.distributed.trial_queue import MAX_TRIAL_RESTARTS, QueueStatus, TrialQueue


def crash_next_trial(queue, crash_count):
    """Start a trial and crash its worker group `crash_count` times. Return the ids that the queue reports as lost."""
    lost_trial_ids = []
    for _ in range(crash_count):
        queue.assign_next_trial(0)
        lost_trial_ids.append(queue.record_crash(0, "out of memory"))
    return lost_trial_ids


def test_crashed_trial_restarts_before_the_others():
    queue = TrialQueue(["a", "b"], math.inf)
    crash_next_trial(queue, 1)
    assert queue.assign_next_trial(1) == "a"


def test_trial_is_lost_only_after_its_last_restart():
    queue = TrialQueue(["a", "b"], math.inf)
    assert crash_next_trial(queue, MAX_TRIAL_RESTARTS + 1) == [None] * MAX_TRIAL_RESTARTS + ["a"]


def test_crashes_of_another_trial_are_not_counted():
    queue = TrialQueue(["a", "b"], math.inf)
    crash_next_trial(queue, MAX_TRIAL_RESTARTS + 1)
    crash_next_trial(queue, 1)
    assert queue.assign_next_trial(1) == "b"


def test_queue_is_finished_after_the_last_trial():
    queue = TrialQueue(["a"], math.inf)
    queue.assign_next_trial(0)
    queue.assign_next_trial(0)
    assert queue.get_status() == QueueStatus(unfinished_count=0, fatal_error=None)


def test_repeated_crashes_outside_any_trial_are_fatal():
    queue = TrialQueue(["a"], math.inf)
    for group_id in range(MAX_TRIAL_RESTARTS + 1):
        queue.record_crash(group_id, "no such module")
    assert queue.get_status().fatal_error == "Ray Train cannot start its workers: no such module"
