// GPT-2 of any size, on the parameters that Hugging Face's files hold.
#pragma once

#include <map>
#include <string>

#include "plait/plait.h"

namespace gpt2 {

using Params = std::map<std::string, plait::Tensor>;
using Arrays = std::map<std::string, plait::Array>;

// The mean cross-entropy of each of `tokens` [count] but the first, given those before it.
plait::Tensor loss(const Params& params, const plait::Tensor& tokens);

// The parameters in a model.safetensors, with names such as "h.0.ln_1.weight". Throws on failure.
Arrays load_weights(const std::string& path);

}  // namespace gpt2
