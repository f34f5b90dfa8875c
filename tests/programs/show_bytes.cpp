// Does fixed work, and prints the bytes of its descriptors, so that architectures can be compared.
// The same work then goes to PEER-GID, which need not answer, for a look at its packets.
// Usage: show_bytes PEER-GID
#include <arpa/inet.h>
#include <infiniband/urocedv.h>

#include <cstdio>
#include <cstring>

#include "tests/verbs/support/end.h"

namespace verbs_test {
namespace {

// Each has bytes that all differ, and is too wide for a 32-bit pointer.
constexpr uint64_t kIova = 0x0102030405060000;
constexpr uint64_t kOperand = 0x1112131415161718;

std::vector<Work> every_kind(uint32_t lkey, uint32_t rkey) {
  std::vector<Work> list;
  uint32_t length = 0x100;
  for (const ibv_wr_opcode opcode :
       {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM,
        IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
    length += 0x11;
    list.push_back({.opcode = opcode,
                    .local = {{kIova + 8, opcode > IBV_WR_RDMA_READ ? 8 : length, lkey}},
                    .remote = {kIova + 0x1000, rkey},
                    .flags = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED,
                    .imm = htobe32(0x21222324),
                    .compare_add = kOperand,
                    .swap = ~kOperand});
  }
  return list;
}

// Keys and QP numbers are random, so they are shown by name: if they are little-endian.
void show(const char* name, const urocedv_ring& ring, uint32_t key, uint32_t qpn) {
  for (uint32_t index = 0; index < le32toh(*reinterpret_cast<uint32_t*>(ring.doorbell)); ++index) {
    std::printf("%s %u:", name, index);
    const auto* bytes = static_cast<const uint8_t*>(urocedv_ring_entry(&ring, index));
    for (const uint8_t* at = bytes; at < bytes + ring.stride; at += 4) {
      const uint32_t word = at[0] | at[1] << 8 | at[2] << 16 | uint32_t{at[3]} << 24;
      if (word == key || word == qpn) {
        std::printf(word == key ? " key" : " qpn");
      } else {
        std::printf(" %02x%02x%02x%02x", at[0], at[1], at[2], at[3]);
      }
    }
    std::printf("\n");
  }
}

void show_descriptors(End& end, const ibv_mr& mr) {
  Qp qp = end.make_qp({.sges = 2, .inline_bytes = 0});
  qp.other_qpn = qp.verbs->qp_num;
  end.other_gid = end.gid;
  end.bring_up(qp);
  for (uint64_t id = 0; id < 3; ++id) qp.receive(id, {{kIova + 0x2000, 0x203, mr.lkey}});
  for (const Work& work : every_kind(mr.lkey, mr.rkey)) qp.run(work);
  for (uint64_t id = 0; id < 3; ++id) qp.recv_cq.expect(id);

  urocedv_qp rings{};
  ok(urocedv_query_qp(qp.verbs, &rings, sizeof rings));
  show("send", rings.send, mr.lkey, qp.other_qpn);
  show("receive", rings.recv, mr.lkey, qp.other_qpn);
  for (const Cq& cq : {qp.send_cq, qp.recv_cq}) {
    urocedv_cq completions{};
    ok(urocedv_query_cq(cq.verbs, &completions, sizeof completions));
    show("completion", completions.ring, mr.lkey, qp.other_qpn);
  }
}

void send_packets(End& end, const ibv_mr& mr, const char* peer) {
  inet_pton(AF_INET6, peer, end.other_gid.raw);
  // A QP for each, so that none waits for an answer, or shares a datagram.
  for (const Work& work : every_kind(mr.lkey, 0x31323334)) {
    Qp qp = end.make_qp();
    qp.other_qpn = 0x414243;
    end.bring_up(qp, {.timeout = 0});
    qp.post(work);
  }
}

}  // namespace
}  // namespace verbs_test

int main(int argc, char** argv) {
  using namespace verbs_test;
  if (argc != 2) return 2;
  End end({.gid_index = 1});
  Buffer& memory = end.make_memory(0x3000);
  memory.fill();
  const ibv_mr* mr =
      end.own(ibv_reg_mr_iova2(end.pd, memory.data, memory.size, kIova, kFullAccess), ibv_dereg_mr);
  show_descriptors(end, *mr);
  memory.fill();
  send_packets(end, *mr, argv[1]);
  end.close();
}
