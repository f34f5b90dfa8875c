"""The plugin within one process: its own checks, how it loads, and what --explain says."""
import re
import subprocess

import pytest


@pytest.mark.parametrize("suite", ["Objects", "Queues", "Process", "Waiting", "LastClose"])
def test_verbs(node, suite):
    result = node.run("provider_test", f"--gtest_filter={suite}.*")
    assert re.search(r"PASSED  \] [1-9]", result.stdout)


def test_fork_safe_mode_hides_no_memory_from_children(node):
    result = node.run("provider_test", "--gtest_filter=Process.AChild*",
                      env={"RDMAV_FORK_SAFE": "1"})
    assert "PASSED  ] 3 tests" in result.stdout


def test_direct_verbs_example(node):
    assert node.run("urocedv_loopback").stdout == "1000 of 1000 messages arrived intact\n"


def plugin_of(tree):
    return next(tree.rglob("liburoce.so.1"))


def test_library_exports_exactly_the_header(tree, source):
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", plugin_of(tree)], text=True)
    header = (source / "include/infiniband/urocedv.h").read_text()
    declared = re.findall(r"^UROCEDV_EXPORT [^(]* (\w+)\(", header, re.MULTILINE)
    assert {line.split()[-1] for line in symbols.splitlines()} == {
        "UROCE_1.0", *(f"{name}@@UROCE_1.0" for name in declared)}
    for name in declared:
        assert (source / f"docs/man/{name}.3.md").is_file()


def test_loaded_but_not_in_use_it_changes_nothing(host, tree):
    without = host.run("ibv_devices", check=False)
    loaded = host.run("ibv_devices", env={"LD_PRELOAD": str(plugin_of(tree))}, check=False)
    assert (loaded.status, loaded.stdout, loaded.stderr) == (
        without.status, without.stdout, without.stderr)


DLCLOSE = """
import _ctypes, ctypes, os
for close_device in (True, False, True):
    verbs = ctypes.CDLL("libibverbs.so.1")
    verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
    verbs.ibv_open_device.restype = ctypes.c_void_p
    context = verbs.ibv_open_device(ctypes.c_void_p(verbs.ibv_get_device_list(None)[0]))
    assert context
    if close_device:
        verbs.ibv_close_device(ctypes.c_void_p(context))
    plugin = ctypes.CDLL("liburoce.so.1", os.RTLD_NOLOAD)
    for handle in (verbs._handle, plugin._handle, plugin._handle):
        try:
            _ctypes.dlclose(handle)
        except OSError:
            pass
    if os.fork() == 0:
        os._exit(0)
    print(os.wait()[1])
"""


def test_survives_dlclose(node):
    assert node.run("/usr/bin/python3", "-c", DLCLOSE).stdout == "0\n0\n0\n"


def test_a_library_whose_ops_cannot_be_placed_is_refused(node, tree):
    result = node.run("ibv_devinfo", env={"LD_PRELOAD": str(tree / "tests/bin/liblost_op.so")},
                      check=False)
    assert result.status > 0
    assert "uroce: cannot work with this libibverbs: its advise_mr op" in result.stderr


BUGS = {
    "none": "",
    "changed-buffer": "warning: the send buffer of wr_id 0 on QP 0x.* was changed before its",
    "deregistered-buffer": "warning: the send buffer of wr_id 0 on QP 0x.* was deregistered",
    "unsignalled": "warning: QP 0x.* has filled its max_send_wr of 8 with unsignalled requests",
    "small-cq": "warning: a CQ of 10 entries serves queues that hold 16 requests",
    "misplaced-iova": "warning: an MR's iova and address have different offsets",
    "leak-at-exit": "warning: the program exits with these not destroyed: 1 QP, 1 CQ, 1 MR, 1 PD",
    "leak-at-close": "warning: the device is closed with these not destroyed: 1 MR, 1 PD",
    "early-send": "ibv_post_send failed with EINVAL: QP 0x.* is in RESET",
    "missing-attribute": "ibv_modify_qp failed with EINVAL: moving RC QP 0x.* from INIT to RTR "
                         "also needs IBV_QP_MIN_RNR_TIMER",
    "busy-cq": "ibv_destroy_cq failed with EBUSY: the CQ is still in use",
}


@pytest.mark.parametrize("bug", BUGS)
def test_explain_names_the_bug_and_nothing_else(node, bug):
    assert node.run("broken_program", bug).stderr == ""
    node.options = ["--explain"]
    said = node.run("broken_program", bug).stderr
    assert re.fullmatch(f"uroce: {BUGS[bug]}.*\n" if BUGS[bug] else "", said), said


def test_explain_says_why_a_destroy_hangs(node):
    node.options = ["--explain"]
    node.start("broken_program", "unacknowledged").wait_for_output(
        "destroying a QP waits until 1 of its events are acknowledged")
