"""What --explain says of requests that fail, at the requester and at the responder."""
import re

import pytest

KEY = "key 0x[0-9a-f]+"
AT = "at 0x[0-9a-f]+"
FAILED = r"\w[\w -]* of \d+ bytes failed: "
REFUSED = "refused an incoming request: "
SILENT = f"{FAILED}retries ran out: the peer's QP 0x[0-9a-f]+ at 127.0.0.1 "


def local(cause, status="local protection error"):
    return status, [FAILED + cause]


def denied(cause):
    return "remote access error", [f"{FAILED}the peer refused {KEY}", REFUSED + cause]


def invalid(cause):
    return "remote invalid request error", [f"{FAILED}the peer found it invalid", REFUSED + cause]


def silent(cause):
    return "transport retry counter exceeded", [SILENT + cause]


def dropped(cause):
    return "success", [REFUSED + cause]


BUGS = {
    "send:local-key": local(f"{KEY} names no MR or window"),
    "send:window-as-lkey": local(f"{KEY} is a window's, not an L_Key"),
    "send:local-past-end": local(f"the 8193 bytes {AT} end 1 bytes? past the end of {KEY}"),
    "send:local-unmapped": local("its buffer is registered, but no longer mapped"),
    "read:local-rights": local(f"{KEY} lacks IBV_ACCESS_LOCAL_WRITE"),
    "bind:no-right": local("the MR lacks IBV_ACCESS_MW_BIND", "memory management operation error"),
    "bind:too-wide": local("the range is outside the MR", "memory management operation error"),
    "ud:above-mtu": local("a datagram holds at most the MTU, 4096 bytes", "local length error"),
    "ud:address-pd": local("its address handle .* of another protection domain",
                           "local QP operation error"),
    "write:deregistered": denied(f"{KEY} names no MR or window; it may have been deregistered"),
    "write:other-pd": denied(f"{KEY} belongs to another protection domain"),
    "write:remote-rights": denied(f"{KEY} lacks IBV_ACCESS_REMOTE_WRITE"),
    "read:remote-rights": denied(f"{KEY} lacks IBV_ACCESS_REMOTE_READ"),
    "atomic:remote-rights": denied(f"{KEY} lacks IBV_ACCESS_REMOTE_ATOMIC"),
    "write:past-end": denied(f"the 2048 bytes {AT} end 48 bytes past the end of {KEY}, "
                             f"which covers 8192 bytes {AT}"),
    "read:before-start": denied(f"the 2048 bytes {AT} start 16 bytes before the start of {KEY}"),
    "write:remote-unmapped": denied(f"the 2048 bytes {AT} of {KEY} are no longer mapped"),
    "write:unbound-window": denied(f"the window of {KEY} is not bound"),
    "invalidate:not-a-window": denied("the key to invalidate is not that of a type 2 window"),
    "write:qp-rights": invalid("qp_access_flags lacks IBV_ACCESS_REMOTE_WRITE"),
    "atomic:misaligned": invalid("an atomic must be 8 bytes, at a multiple of 8"),
    "send:path-mtu": invalid("the two QPs have different path MTUs"),
    "send:short-receive": invalid("it needs 2048 bytes or more, but the receive holds 100"),
    "send:receive-key": ("remote operation error", [f"{FAILED}the peer's receive has a bad buffer",
                                                    f"{REFUSED}{KEY} names no MR"]),
    "send:no-receive": local("the peer had no receive posted, and rnr_retry is 2",
                             "RNR retry counter exceeded"),
    "send:peer-reset": silent("is in RESET"),
    "send:peer-init": silent("is still in INIT"),
    "send:peer-error": silent("is in ERR"),
    "send:peer-destroyed": silent("does not exist"),
    "send:peer-elsewhere": silent("is connected to QP 0x[0-9a-f]+, not to this one"),
    "send:peer-stopped": silent("does not answer; its process may be stopped"),
    "send:psn": silent("expects PSN 0xffff00, but this QP sends PSN 0x0"),
    "send:other-type": ("transport retry counter exceeded",
                        ["dropped a packet: the sender's QP is of another type"]),
    "uc:no-receive": dropped("no receive is posted"),
    "ud:no-receive": dropped("no receive is posted"),
    "ud:qkey": dropped("the datagram's Q_Key is not this QP's"),
    "ud:short-receive": dropped("it needs 240 bytes with its 40-byte GRH, but .* holds 100"),
    "write:cq-overrun": (None, ["its CQ has overrun"]),
}


@pytest.mark.parametrize("bug", BUGS)
def test_the_cause_is_named(node, bug):
    status, causes = BUGS[bug]
    node.options = ["--explain"]
    program = node.start("broken_pair", bug)
    for cause in causes:
        line = re.compile(f"^uroce: QP 0x[0-9a-f]+: {cause}", re.MULTILINE)
        program.wait_until(lambda: line.search(program.stderr), cause)
    if status:
        program.wait_for_output(status)


@pytest.mark.parametrize("options, bug, status", [
    (["--explain"], "write:none", "success"), (["--explain"], "write:empty", "success"),
    ([], "write:past-end", "remote access error")])
def test_nothing_is_said_without_a_bug_or_without_the_option(node, options, bug, status):
    node.options = options
    program = node.start("broken_pair", bug)
    program.wait_for_output(status)
    assert program.stderr == ""
