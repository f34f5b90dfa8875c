// Sends the real broker a series of messages on two connections, and gives the decoders of its
// replies the same bytes. It runs in a network namespace of its own, where only loopback exists.
#include <fuzzer/FuzzedDataProvider.h>
#include <sched.h>

#include <cstdlib>

#include "common/error.h"
#include "host/broker/broker.h"

namespace uroce::host {
namespace {

// The connection manager has fuzzers of its own, and would open any file named for a capture.
struct NoService final : Service {
  static std::unique_ptr<Service> make(Facilities&) { return std::make_unique<NoService>(); }
  void accept(Fd, const Settings&) override {}
  void receive(const Datagram&) override {}
  void network_changed() override {}
  bool busy() const override { return false; }
  NamedCounters counters() const override { return {}; }
};

void turn(EventLoop& loop) {
  const Subscription at_once = loop.at(0, [] {});
  loop.turn();
}

struct Client {
  Fd socket;
  std::vector<Fd> given;  // by the broker, and offered back to it

  void send(FuzzedDataProvider& input) {
    Message message{.kind = Kind{input.ConsumeIntegralInRange<uint32_t>(0, 16)}};
    for (int left = input.ConsumeIntegralInRange(0, 3); left > 0; --left) {
      const size_t choice = input.ConsumeIntegral<uint8_t>();
      message.fds.push_back(choice < given.size() ? duplicate(given[choice].get())
                                                  : make_shared_file("fuzz", choice * choice * 64));
    }
    Writer numbers;
    for (int left = input.ConsumeIntegralInRange(0, 3); left > 0; --left) {
      numbers.number(input.ConsumeIntegral<uint16_t>());
    }
    message.body = numbers.bytes();
    for (const char byte : input.ConsumeRandomLengthString())
      message.body.push_back(std::byte(byte));
    const bool raw = input.ConsumeBool();
    raw ? send_message(socket.get(), message.body) : post(socket.get(), message);
  }

  void read_replies() try {
    while (std::optional<Message> reply = fetch(socket.get())) {
      if (reply->kind == Kind::kCensus && reply->error == 0) Census::decode(reply->body);
      for (Fd& fd : reply->fds) given.push_back(std::move(fd));
    }
  } catch (const HangUp&) {
  }
};

Client connect(Broker& broker, FuzzedDataProvider& input) {
  auto [ours, theirs] = make_socket_pair();
  broker.admit(std::move(theirs));
  if (input.ConsumeBool()) {
    Writer hello;
    hello.number(kProtocolVersion).number(input.ConsumeIntegralInRange(1, 3)).number(false);
    hello.texts({input.ConsumeBool() ? "UROCE_NETDEVS=lo" : ""});
    post(ours.get(), {.kind = Kind::kHello, .body = hello.bytes()});
  }
  return {std::move(ours)};
}

template <typename T>
void decode(std::span<const std::byte> bytes) try {
  T::decode({bytes.begin(), bytes.end()});
} catch (const Error&) {
}

}  // namespace

}  // namespace uroce::host

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  return uroce::checked(unshare(CLONE_NEWNET), "make a network namespace; run this as root");
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace uroce::host;
  decode<Topology>(std::as_bytes(std::span(data, size)));
  decode<Census>(std::as_bytes(std::span(data, size)));

  FuzzedDataProvider input(data, size);
  EventLoop loop;
  Broker broker(loop, NoService::make);
  Client clients[] = {connect(broker, input), connect(broker, input)};
  turn(loop);
  for (int left = 32; left > 0 && input.remaining_bytes() > 0; --left) {
    Client& client = clients[input.ConsumeBool()];
    if (input.ConsumeIntegralInRange(0, 7) == 7) {
      client = connect(broker, input);
    } else {
      client.send(input);
    }
    turn(loop);
    client.read_replies();
  }
  return 0;
}
