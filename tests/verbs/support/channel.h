// The TCP connection that keeps a case's two ends in step. They may differ in byte order.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "common/fd.h"
#include "tests/verbs/support/check.h"

namespace verbs_test {

class Channel {
 public:
  using Numbers = std::array<uint64_t, 2>;

  // With no `server`, waits for the other end to connect.
  explicit Channel(const std::string& server);

  // A further connection between the same two ends. Both must call this.
  Channel another();

  void tell(Numbers numbers);
  // Gives up if the other end has left the case.
  Numbers hear(Where where = Where());
  bool has_news() const;
  bool other_end_failed() const;

  // Waits for the other end to leave the case too, however far it got.
  void finish(bool failed);

 private:
  enum class Kind : uint8_t { kNumbers, kPassed, kFailed };
  struct Frame {
    Kind kind;
    uint8_t reserved[7];
    Numbers numbers;
  };

  Channel() = default;
  uroce::Fd open() const;
  void send(const Frame& frame);
  Frame receive();

  std::string server_;
  uroce::Fd listener_;
  uroce::Fd socket_;
  bool other_end_left_ = false;
};

}  // namespace verbs_test
