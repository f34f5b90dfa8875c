// The options and messages of a dual-stack UDP socket that is bound to one interface's port 4791.
// It must stay unconnected: only then is the IPv4 identification, which the ICRC covers, known.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <bit>
#include <cstddef>
#include <span>

#include "device/core/packet.h"

namespace uroce::device {

// Whether one system call may carry many packets. qemu-user, where big-endian builds are tested,
// garbles the control messages that give their size.
constexpr bool kSegmentation = std::endian::native == std::endian::little;

// Sets all that sending needs, and has each datagram's route reported.
void configure_socket(int socket);

// Whether that route has the hop limit, the traffic class and the flow label.
void report_marks(int socket, bool wanted);

// Readies a configured socket for bulk traffic. Datagrams may then arrive coalesced. Returns how
// many bytes it can hold.
uint32_t enlarge_socket(int socket);

// Sets the hop limit and the traffic class, if they differ from the last that it set.
class Marker {
 public:
  bool suits(const Route& route) const { return marks_of(route) == marks_; }
  void mark(int socket, const Route& route);

 private:
  static int marks_of(const Route& route) {
    return route.destination.is_ipv4() << 16 | route.hop_limit << 8 | route.traffic_class;
  }
  int marks_ = -1;
};

// What a msghdr points to.
class Envelope {
 public:
  // `segment` is the size of each datagram but the last, or 0 if there is only one.
  msghdr outgoing(const Route& route, std::span<const std::byte> bytes, uint16_t segment);
  msghdr incoming(std::span<std::byte> buffer);

 private:
  sockaddr_in6 peer_;
  iovec bytes_;
  alignas(cmsghdr) std::byte control_[160];
};

struct Postmark {
  Route route;
  uint16_t source_port = 0;
  uint32_t segment = 0;  // as in Envelope::outgoing
};

// Reads a message that was received into Envelope::incoming.
Postmark read_postmark(msghdr& message);

// sendmmsg and recvmmsg, without waiting. They are not cancellation points, so an application's
// thread is never cancelled while it holds a lane's lock.
int send_messages(int socket, std::span<mmsghdr> messages, int flags = 0);
int receive_messages(int socket, std::span<mmsghdr> messages);

// Ends a message that was begun with MSG_MORE.
void uncork(int socket);

// Sends one sealed datagram. False, with errno set, if the kernel refuses it.
bool send_datagram(int socket, const Route& route, std::span<const std::byte> datagram);

void set_membership(int socket, uint32_t ifindex, const Gid& group, bool member);

}  // namespace uroce::device
