// The built-in page. CMake embeds the files of page/.
#pragma once

#include <string_view>

#include "server/http/message.hpp"

namespace pi::programs::server {

extern const char *const page_html, *const page_css, *const page_js;

// The policy lets it load only its own files and talk only to this server, and lets no script turn text into markup.
inline HttpResponse page_file(std::string_view path) {
  if (path == "/page.css") return {.body = page_css, .type = "text/css; charset=utf-8"};
  if (path == "/page.js") return {.body = page_js, .type = "text/javascript; charset=utf-8"};
  return {.body = page_html,
          .type = "text/html; charset=utf-8",
          .headers = {{"Content-Security-Policy",
                       "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
                       "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
                       "require-trusted-types-for 'script'"}}};
}

}  // namespace pi::programs::server
