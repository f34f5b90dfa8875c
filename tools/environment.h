// Where uroce's files are, and the variables that make a program use them.
#pragma once

#include <string>

#include "host/client/settings.h"

namespace uroce::tools {

// For Settings::directory. It is found from this command's own place, so a tree can be moved.
std::string private_directory();

// Keeps what else the loader's and libibverbs' variables hold. An empty value means unset.
host::Settings::Variables environment_for(const host::Settings& settings);

// Sets those variables in this process.
void enter_environment(const host::Settings& settings);

// Creates the capture file, if there is one.
void start_capture(const host::Settings& settings);

}  // namespace uroce::tools
