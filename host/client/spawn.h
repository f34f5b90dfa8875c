// Starting the broker from inside an application.
#pragma once

#include <string>

namespace uroce::host {

// Starts the broker in `directory` on `listener`. It is no child of the caller, and has none of its
// other descriptors. The caller gets no SIGCHLD, and its fork handlers do not run.
void spawn_broker(const std::string& directory, int listener);

}  // namespace uroce::host
