"""Runs the cases of tests/faults on each link. FAULT_ROUNDS sets how often each one strikes."""
import os
import re

import pytest

from harness import command
from harness.process import wait_until

ROUNDS = int(os.environ.get("FAULT_ROUNDS", 10))


def run_cases(pair, cases, *variables, options=()):
    argv = ["env", f"FAULT_ROUNDS={ROUNDS}", *variables, "fault_tests", f"--gtest_filter={cases}",
            *options]
    ends = pair.run(argv, [*argv, pair.server.ipv4], timeout=100 + ROUNDS)
    assert all(re.search(r"PASSED.* [1-9]\d* test", end.stdout) for end in ends)


@pytest.mark.parametrize("suite", ["Death", "Revocation", "Closing", "LostMemory", "OwnHandler",
                                   "Busy", "Starvation"])
def test_faults_harm_nobody_and_leave_nothing(pair, suite):
    host = pair.server.host
    keeper = command.keep_broker(pair.server)
    run_cases(pair, f"{suite}.*")
    if suite in ("Death", "Revocation") and pair.client.host is host:
        assert command.stat(host)["totals"]["direct_copies"] > ROUNDS
    keeper.kill()
    for node in (pair.server, pair.client):
        wait_until(lambda: not command.leftovers(node.host), "everything to go")


def test_mapped_memory_needs_no_system_call(make_pair):
    pair = make_pair("local")
    command.keep_broker(pair.server)
    run_cases(pair, "Mapped.*", options=["--deny-direct-copy"])
    assert command.stat(pair.server.host)["totals"]["direct_copies"] > 100


def test_a_fault_handler_installed_before_the_device_is_opened(make_pair):
    run_cases(make_pair("local"), "OwnHandler.*", "FAULT_EARLY_HANDLER=1")


@pytest.mark.parametrize("close", [True, False], ids=["closed", "open"])
def test_the_library_is_unloaded_and_loaded_again(node, close):
    script = f"""if True:
        import ctypes, _ctypes, os
        for _ in range(5):
            verbs = ctypes.CDLL("libibverbs.so.1")
            verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
            verbs.ibv_open_device.restype = ctypes.c_void_p
            device = ctypes.c_void_p(verbs.ibv_get_device_list(None)[0])
            context = ctypes.c_void_p(verbs.ibv_open_device(device))
            assert context and (not {close} or verbs.ibv_close_device(context) == 0)
            _ctypes.dlclose(verbs._handle)
            # This wakes the device's thread, if it has one, and runs its handlers for fork.
            assert os.system("uroce stat >/dev/null") == 0
            if os.fork() == 0:
                os._exit(0)
            assert os.wait()[1] == 0
        print("done")"""
    assert node.run("python3", "-c", script).stdout == "done\n"
