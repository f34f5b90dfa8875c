// A connection opens only for a whole greeting, and then keeps within the memory that it was given.
#include <sys/socket.h>

#include "common/error.h"
#include "common/unix_socket.h"
#include "device/shm/connection.h"
#include "tests/fuzz/arena.h"

namespace uroce::sim {
namespace {

// The descriptors of a good greeting come first, in order.
struct Files {
  Directory directory;
  Fd rings = make_shared_file("rings", 2 * sizeof(Ring));
  Fd too_short = make_shared_file("short", 4096);
  std::array<int, 4> all{directory.fd(), directory.waker(), rings.get(), too_short.get()};
};

// True if a peer that accepts it is right to.
bool greet(Input& in, int socket, bool needs_rings) {
  static const Files files;
  std::array<Hello, 2> message{};
  Hello& hello = message[0];
  hello = {Le32(in.or_any(Hello::kVersion)), Le32(in.or_any(in.below(2 * kSlots))),
           Le32(in.or_any(in.below(2 * kMaxLanes))),
           Le32(in.or_any(in.below(2 * kMaxConnections)))};
  const size_t size = in.or_any<uint8_t>(sizeof hello) % sizeof message;
  std::vector<int> fds(in.below(files.all.size() + 1));
  for (size_t i = 0; i < fds.size(); ++i) {
    // The waker is written to, which would spoil the other files for later runs.
    fds[i] = files.all[i == 1 ? 1 : in.or_any<uint8_t>(i) % files.all.size()];
  }
  send_message(socket, bytes_of(message).first(size), fds);
  return size == sizeof hello && hello.version.get() == Hello::kVersion &&
         hello.slot.get() < kSlots && hello.lane.get() < kMaxLanes &&
         hello.connection.get() < kMaxConnections && fds.size() == (needs_rings ? 3U : 2U) &&
         fds[0] == files.directory.fd();
}

void run(Input in) {
  static Directory directory;
  Counters counters;
  const Endpoint own{directory, 0, Slot{1}, counters, false};
  int ends[2];
  checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends), "make a socket pair");
  const Fd far(ends[1]);
  const bool accepts = in.ConsumeBool();
  Connection connection(own, 0, Fd(ends[0]), accepts ? std::nullopt : std::optional(Slot{2}));
  const bool is_good = greet(in, far.get(), accepts);
  try {
    if (!connection.on_readable()) return;
  } catch (const Error&) {
    return;
  }
  require(is_good && connection.is_open(), "a bad greeting was accepted");
  Peer& peer = *connection.peer();
  peer.ring();
  require(!peer.look_up(Qpn{in.ConsumeIntegral<uint32_t>()}).exists, "a QP came from nowhere");
  require(!connection.has_frame(), "a frame came from nowhere");
  greet(in, far.get(), accepts);
  require(!connection.on_readable(), "a second greeting was accepted");
}

}  // namespace
}  // namespace uroce::sim

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  uroce::sim::run({data, size});
  return 0;
}
