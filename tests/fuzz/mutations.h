// Changes that keep an input well formed. Changing bytes at random seldom turns a size of 3 into
// one that overflows, and seldom leaves the lengths around it right.
#pragma once

#include <random>
#include <string>

namespace plait::internal::fuzz {

// Each returns whether it found something to change.
using Mutation = bool (*)(std::string& input, std::minstd_rand& random);

// Puts a number from the edge of some range in place of another.
bool mutate_number(std::string& text, std::minstd_rand& random);
// The same, with the header's length adjusted.
bool mutate_safetensors_header(std::string& file, std::minstd_rand& random);
bool mutate_npy_header(std::string& file, std::minstd_rand& random);
// Changes, drops or repeats one field, at any depth of any protobuf message.
bool mutate_field(std::string& message, std::minstd_rand& random);

}  // namespace plait::internal::fuzz
