"""Runs the cases of tests/verbs on each link, and against the real rxe."""
import re

import pytest

from harness import mutant
from harness.verbs import JUMBO, run_cases

APIS = {"classic": [], "extended": ["--extended"]}
APART = ["Largest.*", "Flush.*"]  # one is slow; the other needs a newer rdma-core than Debian's

RXE_HAS = ["Atomic.*", "Immediate.*", "Multicast.ReachesEach*", "Notification.Of*",
           "Notification.OneForEachArming", "Protection.*", "Region.WithAnIova", "Retry.*", "Srq.*",
           "States.FirstPacket*", "States.Sqd*", "Stream.*", "Transfer.*", "Uc.*", "Ud.*",
           "Window.*"]
# Where rxe in Linux 6.12 departs from the specification, in either role and in one.
RXE_DEPARTS = {
    "either": [
        "Srq.LimitGivenAtCreationIsIgnored",  # it keeps the limit
        "Ud.DatagramOverTheMtuIsAnError",  # it reports success
        "Window.BadBinds",  # it reports a flush, not a bind error
    ],
    "requester": [
        "Protection.BadLocalKeyOrRange",  # it reports a flush, not a protection error
        "Protection.MisalignedAtomic",  # it refuses to post one
        "States.Sqd*",  # it does not resend while it drains
        "Ud.ControlledQkeyStandsForTheQpsOwn",  # it sends the Q_Key as given
        "Ud.SendErrorStopsOnlyTheSendQueue",  # it has no SQE state
    ],
    "extended requester": [  # rdma-core 44 sums the lengths of its lists wrongly
        "Transfer.GatherOfUnequalLengths", "Transfer.InlineBuffers*", "Transfer.Scatter",
    ],
    "responder": [
        "Protection.SendLongerThanTheReceive",  # its NAK says "operation error"
        "Window.GivesOnlyItsRangeAndRights",  # it lets a write pass the window's edge
        "Window.TypeOneCannotBeInvalidated",  # it acknowledges the send
    ],
}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("link", ["local", "ipv4", "ipv6"])
def test_every_case(make_pair, link, api):
    run_cases(make_pair(link, JUMBO), ["*"], APART, APIS[api])


@pytest.mark.parametrize("link", ["local", "ipv4"])
def test_with_targets_that_poll(make_pair, link):
    run_cases(make_pair(link, JUMBO), ["*"], [*APART, "LongStream.*"], ["--busy"])


@pytest.mark.parametrize("where", ["options", "server_options"], ids=["both", "responder"])
def test_with_direct_copy_denied(make_pair, where):
    run_cases(make_pair("local"), ["*"], APART, **{where: ["--deny-direct-copy"]})


@pytest.mark.parametrize("link", ["local", "ipv4"])
def test_with_packets_lost_reordered_and_duplicated(make_pair, link):
    pair = make_pair(link, JUMBO)
    for seed, node in enumerate([pair.server, pair.client]):
        node.options = [*node.options, "--loss=1%", "--reorder=1%", "--duplicate=2%",
                        f"--seed={seed}"]
    run_cases(pair, ["Stream.OfMixedWork", "LongStream.OfAtomics*"])


def test_multicast_to_a_lone_member_on_a_fresh_host(make_pair):
    run_cases(make_pair("ipv4"), ["Multicast.ReachesTheSendersOwnHostToo"])


@pytest.mark.parametrize("link", ["local", "ipv4"])
def test_two_gib_messages(make_pair, link):
    run_cases(make_pair(link, JUMBO), ["Largest.*"])


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("link, role", [("rxe", "responder"), ("rxe-client", "requester")])
def test_against_rxe(make_pair, link, role, api):
    left_out = RXE_DEPARTS["either"] + RXE_DEPARTS[role] + RXE_DEPARTS.get(f"{api} {role}", [])
    run_cases(make_pair(link, JUMBO), RXE_HAS, left_out, APIS[api])


@pytest.mark.parametrize("link", ["rxe6", "rxe6-client"])
def test_against_rxe_over_ipv6(make_pair, link):
    run_cases(make_pair(link, JUMBO), ["Immediate.*", "Stream.OfMixedWork", "Transfer.Around*",
                                       "Ud.Grh*", "Ud.Reply*", "Ud.Sizes*"])


def test_only_rxe_shows_a_swap_missed_at_both_ends(make_pair, build):
    def unswap(header):
        changed, count = re.subn(r"UROCEDV_SWAP_BE\(32, ", "UROCEDV_SWAP_LE(32, ", header)
        assert count == 2
        return changed

    with mutant.with_changed_header(build, "infiniband/urocedv_endian.h", unswap,
                                    ["post.cpp", "post_extended.cpp", "poll.cpp"]) as changed:
        def run(link):
            pair = make_pair(link, root=changed)
            return run_cases(pair, ["Immediate.Rc*"], check=False)

        assert [end.status for end in run("ipv4")] == [0, 0]
        for link in ("rxe", "rxe-client"):
            responder, _ = run(link)
            assert "immediate data 4030201" in responder.stdout
            for case in ("RcSend", "RcWrite"):
                assert f"[  FAILED  ] Immediate.{case}" in responder.stdout
