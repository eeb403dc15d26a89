#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

namespace plait::internal::cuda {

// A fallback gives the same results more slowly, so it is reported only to those who ask.
inline void log_fallback(const std::string& what) {
  const char* wanted = std::getenv("PLAIT_LOG_FALLBACKS");
  if (wanted != nullptr && *wanted == '1') std::fputs(("plait: " + what + "\n").c_str(), stderr);
}

}  // namespace plait::internal::cuda
