// UC, UD and multicast.
#include <arpa/inet.h>
#include <netinet/ip.h>

#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

class Uc : public VerbsTest {
 protected:
  const Qp qp = connect({.type = IBV_QPT_UC}, {.psn = 0xfffffe, .access = IBV_ACCESS_REMOTE_WRITE});
  Buffer& source = make_source(40 * kKiB);
  Buffer& sink = make_sink(80 * kKiB);
};

TEST_F(Uc, SendAndWrite) {
  for (const size_t size : {3000, 0, 1, 1023, 1024, 1025, 30001}) {
    if (responder_turn()) qp.receive(1, {sink.part(0, source.size)});
    if (requester_turn()) {
      qp.run({IBV_WR_RDMA_WRITE, {source.part(7, size)}, sink.remote(source.size)});
      qp.run({IBV_WR_SEND, {source.part(0, size)}});
    }
    if (responder_turn()) {
      EXPECT_EQ(qp.recv_cq.expect(1).byte_len, size);
      EXPECT_TRUE(sink.holds(0, size) && sink.holds(source.size, size, 7));
      EXPECT_TRUE(sink.is_blank(size, source.size - size) && sink.is_blank(source.size + size));
      sink.clear();
    }
  }
}

TEST_F(Uc, SendWithNoReceiveIsDropped) {
  if (requester_turn()) {
    qp.run({IBV_WR_SEND, {source.part(0, 3000)}});
    qp.run({IBV_WR_RDMA_WRITE, {source.part(0, 1)}, sink.remote()});
  }
  if (responder_turn()) {
    await([&] { return sink.holds(0, 1); });
    qp.receive(1, {sink.whole()});
  }
  if (requester_turn()) qp.run({IBV_WR_SEND, {source.part(5, 2000)}});
  if (responder_turn()) {
    qp.recv_cq.expect(1);
    EXPECT_TRUE(sink.holds_only(0, 2000, 5));
  }
}

TEST_F(Uc, ForbiddenWriteIsDropped) {
  if (responder_turn()) qp.receive(1);
  if (requester_turn()) {
    qp.run({IBV_WR_RDMA_WRITE, {source.whole()}, {sink.other.addr, sink.other.rkey ^ 1}});
    qp.run({IBV_WR_RDMA_WRITE, {source.part(0, 8)}, sink.remote(sink.size - 7)});
    qp.run({IBV_WR_SEND});
  }
  if (responder_turn()) {
    qp.recv_cq.expect(1);
    EXPECT_TRUE(sink.is_blank());
  }
}

class Ud : public VerbsTest {
 protected:
  static constexpr size_t kGrh = sizeof(ibv_grh);
  static constexpr size_t kOverhead = 8 + 12 + 8 + 4;  // UDP, BTH, DETH and ICRC

  Work datagram(size_t size) const {
    return {.local = {source.part(0, size)}, .ah = ah, .target = qp.other_qpn, .qkey = kQkey};
  }

  bool is_ipv4() const { return gid.global.subnet_prefix == 0; }

  // Sends `unwanted`, and shows that the receive goes to the datagram behind it.
  void expect_dropped(const Work& unwanted) {
    if (responder_turn()) qp.receive(1, {sink.whole()});
    if (requester_turn()) {
      qp.run(unwanted);
      qp.run(datagram(11));
    }
    if (responder_turn()) EXPECT_EQ(qp.recv_cq.expect(1).byte_len, kGrh + 11);
  }

  const Qp qp = connect({.type = IBV_QPT_UD});
  ibv_ah* ah = make_ah(other_gid);
  Buffer& source = make_source(8 * kKiB);
  Buffer& sink = make_sink(8 * kKiB);
};

TEST_F(Ud, SizesUpToTheMtu) {
  for (const size_t size : {0, 1, 2, 3, 100, 4095, 4096}) {
    if (responder_turn()) qp.receive(1, {sink.part(0, 10), sink.part(10, kGrh + size - 10)});
    if (requester_turn()) qp.run(datagram(size));
    if (responder_turn()) {
      const ibv_wc wc = qp.recv_cq.expect(1);
      EXPECT_EQ(wc.byte_len, kGrh + size);
      EXPECT_EQ(wc.src_qp, qp.other_qpn);
      EXPECT_EQ(wc.wc_flags & (IBV_WC_GRH | IBV_WC_WITH_IMM), IBV_WC_GRH);
      EXPECT_TRUE(sink.holds(kGrh, size) && sink.is_blank(kGrh + size));
      sink.clear();
    }
  }
}

TEST_F(Ud, ImmediateAndInline) {
  Work work = datagram(50);
  work.opcode = IBV_WR_SEND_WITH_IMM;
  work.flags = kSignaledInline;
  work.imm = kImm;
  if (responder_turn()) qp.receive(1, {sink.whole()});
  if (requester_turn()) qp.run(work);
  if (responder_turn()) {
    EXPECT_TRUE(carries_imm(qp.recv_cq.expect(1)));
    EXPECT_TRUE(sink.holds(kGrh, 50));
  }
}

TEST_F(Ud, GrhHoldsTheIpHeader) {
  if (responder_turn()) qp.receive(1, {sink.whole()});
  if (requester_turn()) qp.run(datagram(8));
  if (!responder_turn()) return;
  qp.recv_cq.expect(1);
  constexpr size_t kUdpLength = kOverhead + 8;
  if (is_ipv4()) {
    const auto* ip = reinterpret_cast<const iphdr*>(sink.data + 20);
    EXPECT_EQ(sink.data[20], 0x45);
    EXPECT_EQ(ip->protocol, IPPROTO_UDP);
    EXPECT_EQ(ntohs(ip->tot_len), 20 + kUdpLength);
    EXPECT_EQ(std::memcmp(&ip->saddr, other_gid.raw + 12, 4), 0);
    EXPECT_EQ(std::memcmp(&ip->daddr, gid.raw + 12, 4), 0);
  } else {
    const auto* grh = reinterpret_cast<const ibv_grh*>(sink.data);
    EXPECT_EQ(sink.data[0] >> 4, 6);
    EXPECT_EQ(ntohs(grh->paylen), kUdpLength);
    EXPECT_EQ(std::memcmp(grh->sgid.raw, other_gid.raw, 16), 0);
    EXPECT_EQ(std::memcmp(grh->dgid.raw, gid.raw, 16), 0);
  }
}

// Two QPs take turns, so their datagrams share a ring and differ in their route.
TEST_F(Ud, EachDatagramHasItsOwnLengthAndTrafficClass) {
  const Qp second = connect({.type = IBV_QPT_UD});
  ibv_ah_attr marked = route_to(other_gid);
  marked.grh.traffic_class = 0x68;
  ibv_ah* second_ah = own(ibv_create_ah(pd, &marked), ibv_destroy_ah);
  for (size_t turn = 0; turn < 12; ++turn) {
    const bool is_marked = turn % 3 == 2;
    const size_t size = 8 + turn / 4 * 4;
    Work work = datagram(size);
    if (is_marked) work.ah = second_ah;
    if (responder_turn()) qp.receive(1, {sink.whole()});
    if (requester_turn()) (is_marked ? second : qp).run(work);
    if (!responder_turn()) continue;
    qp.recv_cq.expect(1);
    const auto* ip = reinterpret_cast<const iphdr*>(sink.data + 20);
    const auto* grh = reinterpret_cast<const ibv_grh*>(sink.data);
    EXPECT_EQ(is_ipv4() ? ntohs(ip->tot_len) - 20U : ntohs(grh->paylen), kOverhead + size);
    EXPECT_EQ(is_ipv4() ? ip->tos : ntohl(grh->version_tclass_flow) >> 20 & 0xff,
              is_marked ? 0x68U : 0U)
        << turn;
  }
}

TEST_F(Ud, DestinationMayChangeWithEachDatagram) {
  for (const uint64_t id : {1, 2, 3}) qp.receive(id, {sink.whole()});
  Work to_self = datagram(9);
  to_self.ah = make_ah(gid);
  to_self.target = qp.verbs->qp_num;
  if (requester_turn()) {
    for (const Work& work : {datagram(8), datagram(8), to_self, to_self, datagram(8), to_self})
      qp.run(work);
  }
  for (const uint64_t id : {1, 2, 3})
    EXPECT_EQ(qp.recv_cq.expect(id).byte_len, kGrh + (settings.requester ? 9 : 8));
}

TEST_F(Ud, ReplyByAnAddressFromTheCompletion) {
  qp.receive(1, {sink.whole()});
  if (requester_turn()) qp.run(datagram(8));
  if (responder_turn()) {
    ibv_wc wc = qp.recv_cq.expect(1);
    Work reply = datagram(9);
    reply.ah = own(ibv_create_ah_from_wc(pd, &wc, reinterpret_cast<ibv_grh*>(sink.data), 1),
                   ibv_destroy_ah);
    reply.target = wc.src_qp;
    qp.run(reply);
  }
  if (requester_turn()) EXPECT_EQ(qp.recv_cq.expect(1).byte_len, kGrh + 9);
}

// On the wire, the later ones wait to leave together.
TEST_F(Ud, BurstArrivesInOrderThoughTheSenderNeverPolls) {
  constexpr uint32_t kCount = 60;
  for (const bool destroys_address : {false, true}) {
    for (uint32_t i = 0; i < kCount && !settings.requester; ++i) qp.receive(i, {sink.whole()});
    if (requester_turn()) {
      ibv_sge part = source.part(0, 8);
      const Work model = datagram(8);
      ibv_send_wr wr{.sg_list = &part, .num_sge = 1, .opcode = IBV_WR_SEND_WITH_IMM};
      wr.wr.ud = {make_ah(other_gid), model.target, model.qkey};
      ibv_send_wr* bad = nullptr;
      for (uint32_t i = 0; i < kCount; ++i) {
        wr.imm_data = htonl(i);
        wr.send_flags = i + 1 == kCount ? IBV_SEND_SIGNALED : 0;
        ok(ibv_post_send(qp.verbs, &wr, &bad));
      }
      if (destroys_address && !is_rxe()) ok(destroy(wr.wr.ud.ah));
    }
    if (responder_turn()) {
      for (uint32_t i = 0; i < kCount; ++i) EXPECT_EQ(ntohl(qp.recv_cq.expect(i).imm_data), i);
    }
    if (requester_turn()) qp.send_cq.expect(0);
  }
}

TEST_F(Ud, WrongQkeyIsDropped) {
  Work work = datagram(8);
  work.qkey = kQkey + 1;
  expect_dropped(work);
}

TEST_F(Ud, DatagramToAConnectedQpIsDropped) {
  const Qp connected = connect();
  connected.receive(2, {sink.whole()});
  Work work = datagram(8);
  work.target = connected.other_qpn;
  expect_dropped(work);
  EXPECT_TRUE(connected.recv_cq.is_empty());
}

TEST_F(Ud, ControlledQkeyStandsForTheQpsOwn) {
  Work work = datagram(8);
  work.qkey = 0x80000000;
  if (responder_turn()) qp.receive(1, {sink.whole()});
  if (requester_turn()) qp.run(work);
  if (responder_turn()) qp.recv_cq.expect(1);
}

TEST_F(Ud, DatagramThatExceedsTheBufferWithItsGrh) {
  if (responder_turn()) {
    qp.receive(1, {sink.part(0, kGrh + 99)});
    qp.receive(2, {sink.part(0, kGrh + 99)});
  }
  if (requester_turn()) {
    qp.run(datagram(100));
    qp.run(datagram(11));
  }
  if (responder_turn()) {
    // The specification lets the first be dropped, or reported as a length error.
    ibv_wc wc = qp.recv_cq.next();
    if (wc.status == IBV_WC_LOC_LEN_ERR) wc = qp.recv_cq.expect(2);
    EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
    EXPECT_EQ(wc.byte_len, kGrh + 11);
    EXPECT_TRUE(sink.is_blank(kGrh + 99));
    EXPECT_EQ(qp.state(), IBV_QPS_RTS);
  }
}

TEST_F(Ud, DatagramOverTheMtuIsAnError) {
  if (qp.try_post({datagram(4097)}) != EINVAL) qp.send_cq.expect(0, IBV_WC_LOC_LEN_ERR);
}

TEST_F(Ud, SendErrorStopsOnlyTheSendQueue) {
  Work bad = datagram(8);
  bad.local[0].lkey ^= 1;
  qp.receive(1, {sink.whole()});
  if (requester_turn()) {
    qp.run(bad, IBV_WC_LOC_PROT_ERR);
    EXPECT_EQ(qp.state(), IBV_QPS_SQE);
  }
  if (responder_turn()) qp.run(datagram(8));
  if (requester_turn()) {
    qp.recv_cq.expect(1);
    qp.move_to(IBV_QPS_RTS);
    qp.run(datagram(9));
  }
  if (responder_turn()) EXPECT_EQ(qp.recv_cq.expect(1).byte_len, kGrh + 9);
}

class Multicast : public Ud {
 protected:
  Multicast() {
    inet_pton(AF_INET6, is_ipv4() ? "::ffff:239.1.2.3" : "ff0e::102:304", group.raw);
    if (is_rxe()) join_at_the_ip_level();
  }

  // rxe leaves this to the connection manager.
  void join_at_the_ip_level() {
    ip_mreq request{};
    std::memcpy(&request.imr_multiaddr, group.raw + 12, 4);
    std::memcpy(&request.imr_interface, gid.raw + 12, 4);
    membership.reset(socket(AF_INET, SOCK_DGRAM, 0));
    ok(setsockopt(membership.get(), IPPROTO_IP, IP_ADD_MEMBERSHIP, &request, sizeof request));
  }

  void send_to_group(size_t size) {
    Work work = datagram(size);
    work.ah = make_ah(group);
    work.target = 0xffffff;
    qp.run(work);
  }

  ibv_gid group{};
  uroce::Fd membership;
};

TEST_F(Multicast, ReachesEachAttachedQpOnce) {
  const Qp second = connect({.type = IBV_QPT_UD});
  if (responder_turn()) {
    // Attaching twice is attaching once.
    for (const Qp* member : {&qp, &second, &second}) ok(ibv_attach_mcast(member->verbs, &group, 0));
    for (const uint64_t id : {1, 2}) {
      qp.receive(id, {sink.part(0, kKiB)});
      second.receive(id, {sink.part(kKiB, kKiB)});
    }
  }
  if (requester_turn()) send_to_group(100);
  if (responder_turn()) {
    for (const Qp* member : {&qp, &second})
      EXPECT_EQ(member->recv_cq.expect(1).src_qp, qp.other_qpn);
    EXPECT_TRUE(sink.holds(kGrh, 100) && sink.holds(kKiB + kGrh, 100));
    ok(ibv_detach_mcast(second.verbs, &group, 0));
  }
  if (requester_turn()) send_to_group(101);
  if (responder_turn()) {
    EXPECT_EQ(qp.recv_cq.expect(2).byte_len, kGrh + 101);
    EXPECT_TRUE(second.recv_cq.is_empty());
    ok(ibv_detach_mcast(qp.verbs, &group, 0));
  }
}

TEST_F(Multicast, ReachesTheSendersOwnHostToo) {
  ok(ibv_attach_mcast(qp.verbs, &group, 0));
  for (const uint64_t id : {1, 2}) qp.receive(id, {sink.whole()});
  for (const uint64_t id : {1, 2}) {
    if (requester_turn()) send_to_group(id);
    EXPECT_EQ(qp.recv_cq.expect(id).byte_len, kGrh + id);
  }
  ok(ibv_detach_mcast(qp.verbs, &group, 0));
}

TEST_F(Multicast, Errors) {
  EXPECT_EQ(ibv_detach_mcast(qp.verbs, &group, 0), EINVAL);
  EXPECT_EQ(ibv_attach_mcast(make_qp().verbs, &group, 0), EINVAL);
  EXPECT_EQ(ibv_attach_mcast(qp.verbs, &gid, 0), EINVAL);
  ok(ibv_attach_mcast(qp.verbs, &group, 0));
  EXPECT_EQ(destroy(qp.verbs), EBUSY);
  ok(ibv_detach_mcast(qp.verbs, &group, 0));
}

}  // namespace
}  // namespace verbs_test
