// One QP that does as its input says, for tests in which a script plays the other end.
// Usage: verbs_puppet classic|extended QP-TYPE PEER-GID PEER-QPN PSN TIMEOUT
// It prints its QP number and its buffer's address and key, then one line for each order.
#include <arpa/inet.h>

#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <string>

#include "tests/verbs/support/end.h"

namespace verbs_test {
namespace {

void report(const ibv_wc& wc) { std::printf("%" PRIu64 " %d", wc.wr_id, wc.status); }

void obey(End& end, const Qp& qp, const Buffer& buffer) {
  char order[16];
  int opcode = 0;
  uint64_t id = 0;
  size_t offset = 0;
  size_t length = 0;
  while (std::scanf("%15s %d %" SCNu64 " %zu %zu", order, &opcode, &id, &offset, &length) == 5) {
    const std::string word = order;
    if (word == "post") {
      qp.post({.opcode = static_cast<ibv_wr_opcode>(opcode),
               .local = {buffer.part(offset, length)},
               .remote = {0x10000, 0x77},
               .id = id,
               .ah = end.make_ah(end.other_gid),
               .target = qp.other_qpn,
               .qkey = kQkey});
    } else if (word == "fill") {
      std::memset(buffer.data + offset, 0xff, length);
    } else if (word == "complete") {
      report(qp.send_cq.next());
    } else if (word == "poll") {
      if (const auto wc = qp.send_cq.poll()) report(*wc);
    } else if (word == "dump") {
      for (size_t i = 0; i < length; ++i) std::printf("%02x", buffer.data[offset + i]);
    } else {
      give_up("unknown order");
    }
    std::printf("\n");
  }
}

}  // namespace
}  // namespace verbs_test

int main(int argc, char** argv) {
  if (argc != 7) return 2;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  verbs_test::End end({.extended = std::strcmp(argv[1], "extended") == 0, .gid_index = 1});
  const verbs_test::Buffer& buffer = end.make_buffer(16384);
  verbs_test::Qp qp = end.make_qp({.type = static_cast<ibv_qp_type>(std::stoi(argv[2]))});
  inet_pton(AF_INET6, argv[3], end.other_gid.raw);
  qp.other_qpn = std::stoi(argv[4]);
  end.bring_up(qp, {.psn = static_cast<uint32_t>(std::stoi(argv[5])),
                    .timeout = static_cast<uint8_t>(std::stoi(argv[6]))});
  std::printf("%u %" PRIu64 " %u\n", qp.verbs->qp_num, verbs_test::address_of(buffer.data),
              buffer.mr->rkey);
  verbs_test::obey(end, qp, buffer);
}
