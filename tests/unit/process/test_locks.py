from streamdag.process.locks import FileLock, hold_lock


def test_hold_lock_reports_contention_once_and_waits_for_the_release(tmp_path):
    holder = FileLock(tmp_path)
    assert holder.acquire()
    calls = []

    def wait(seconds):
        calls.append("wait")
        if calls.count("wait") == 2:
            holder.release()

    with hold_lock(FileLock(tmp_path), wait, lambda: calls.append("busy")):
        assert not holder.acquire()
    assert calls == ["busy", "wait", "wait"]
    assert holder.acquire()
    holder.release()
