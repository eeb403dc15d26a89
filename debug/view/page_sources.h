// The files in page/, which the build embeds.
#pragma once

namespace plait::internal {

extern const char* const kPageBody;
extern const char* const kPageStyle;
extern const char* const kPageScript;

}  // namespace plait::internal
