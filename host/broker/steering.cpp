#include "host/broker/steering.h"

#include <linux/filter.h>
#include <netinet/in.h>
#include <netpacket/packet.h>
#include <sys/socket.h>

#include <vector>

#include "common/error.h"
#include "common/numbers.h"

namespace uroce::host {
namespace {

// The program sees the UDP payload, which starts with the BTH.
constexpr uint32_t kOpcodeAt = 0;
constexpr uint32_t kQpnAt = 4;
constexpr uint32_t kSrqNumberAt = 12;

constexpr uint32_t kFirstXrcOpcode = 0xa0;
constexpr uint32_t kLastXrcOpcode = 0xbf;
constexpr uint32_t kFirstXrcResponse = 0xad;
constexpr uint32_t kLastXrcResponse = 0xb2;

}  // namespace

void steer(int socket, std::span<const Le32> slots) {
  // An XRC request goes to the process that has the SRQ.
  std::vector<sock_filter> program{
      BPF_STMT(BPF_LD | BPF_B | BPF_ABS, kOpcodeAt),
      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, kFirstXrcOpcode, 0, 5),
      BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, kLastXrcOpcode, 4, 0),
      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, kFirstXrcResponse, 0, 1),
      BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, kLastXrcResponse, 0, 2),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kSrqNumberAt),
      BPF_STMT(BPF_JMP | BPF_JA, 1),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kQpnAt),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, kMask24),
      BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, kSlotShift),
  };
  for (uint32_t index = 0; index < slots.size(); ++index) {
    if (slots[index].get() == 0) continue;
    program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, slots[index].get(), 0, 1));
    program.push_back(BPF_STMT(BPF_RET | BPF_K, index));
  }
  program.push_back(BPF_STMT(BPF_RET | BPF_K, 0));

  const sock_fprog whole{static_cast<unsigned short>(program.size()), program.data()};
  checked(setsockopt(socket, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &whole, sizeof whole),
          "steer packets to their processes");
}

void exempt_multicast(int socket) {
  sock_filter program[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<uint32_t>(SKF_AD_OFF + SKF_AD_PKTTYPE)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PACKET_MULTICAST, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, 0),
      BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
  };
  const sock_fprog whole{std::size(program), program};
  const int on = 1;
  // Emulators lack the options.
  setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &whole, sizeof whole);
  setsockopt(socket, IPPROTO_IP, IP_MULTICAST_ALL, &on, sizeof on);
}

}  // namespace uroce::host
