// Numbers and columns for people to read.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace plait::internal {

using Rows = std::vector<std::vector<std::string>>;

// Indented lines. `alignment` has an 'l' or an 'r' for each column.
std::string format_table(const Rows& rows, std::string_view alignment);

std::string format_bytes(double bytes);                       // "1.50 MiB"
std::string format_count(double count);                       // "1.50 M"
std::string counted(int64_t count, const std::string& noun);  // "1 node", "2 nodes"

}  // namespace plait::internal
