// A request that is refused or has failed, as OpenAI's API reports one.
#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "pi/core/error.hpp"

namespace pi::programs::server {

using Json = nlohmann::json;

struct Fault {
  int status = 400;
  std::string code, param;  // either may be empty
};

class ApiError : public Error {
 public:
  template <class... Args>
  ApiError(Fault fault, fmt::format_string<Args...> message, Args&&... args)
      : Error(message, std::forward<Args>(args)...), fault_(std::make_shared<const Fault>(std::move(fault))) {}

  const Fault& fault() const { return *fault_; }

  // The message may quote a request, in the middle of a character.
  std::string json() const {
    const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
    const Json error{{"message", what()},
                     {"type", fault_->status < 500 ? "invalid_request_error" : "server_error"},
                     {"param", or_null(fault_->param)},
                     {"code", or_null(fault_->code)}};
    return Json{{"error", error}}.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
  }

 private:
  std::shared_ptr<const Fault> fault_;  // copying an exception must not throw
};

}  // namespace pi::programs::server
