// The flags of PowerInfer's `main` that have no counterpart here. One that would not change the reply is passed over
// with a notice, and one that would is refused. Both say what to use instead.
#pragma once

#include "common/command_line.hpp"

namespace pi::programs {

// Call it after add_model_flags().
void add_powerinfer_flags(CLI::App& app, ModelFlags& model);

}  // namespace pi::programs
