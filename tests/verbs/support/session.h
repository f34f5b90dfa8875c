// An end that is in step with the other. Both run the same case, and so make the same calls here.
#pragma once

#include <sys/types.h>

#include "tests/verbs/support/channel.h"
#include "tests/verbs/support/end.h"

namespace verbs_test {

class Session : public End {
 public:
  Session(const Settings& given, Channel& to_other);

  // Waits until the other end gets here too.
  void meet(Where where = Where()) { exchange(0, where); }
  // `if (requester_turn()) {...}` runs on that end, once both have finished all that precedes it.
  bool requester_turn(Where where = Where());
  bool responder_turn(Where where = Where()) { return !requester_turn(where); }

  uint64_t exchange(uint64_t mine, Where where = Where());
  // Returns the responder's number, at both ends.
  uint32_t from_responder(uint32_t mine, Where where = Where());
  Remote exchange(Remote mine, Where where = Where());

  Buffer& make_sink(size_t size, unsigned access = kFullAccess, Where where = Where());
  Buffer& make_source(size_t size, unsigned access = kFullAccess, Where where = Where());
  void join(Qp& qp, const Path& path = {}, Where where = Where());
  Qp connect(const QpSpec& spec = {}, const Path& path = {}, Where where = Where());

  Channel another_channel() { return channel_.another(); }
  // Both ends fork; the two children run `body` as a session of their own.
  pid_t fork_session(const std::function<void(Session&)>& body);
  void expect_success_of(pid_t child, Where where = Where());

  // Ends the case, and destroys its objects once the other end no longer needs them.
  void finish(bool failed);

 private:
  bool is_abandoned() const override { return channel_.other_end_failed(); }

  Channel& channel_;
  Cq idle_cq_;
};

}  // namespace verbs_test
