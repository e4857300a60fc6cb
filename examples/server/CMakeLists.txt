# pi-server. The files of its page become string constants, named as in page_js.
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(PI_HTTPLIB REQUIRED IMPORTED_TARGET cpp-httplib)

set(constants "#include \"server/page.hpp\"\n")
foreach(kind html css js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/page.${kind})
  file(READ page/page.${kind} text)
  string(APPEND constants "const char* const pi::programs::server::page_${kind} = R\"page(${text})page\";\n")
endforeach()
file(CONFIGURE OUTPUT page_files.cpp CONTENT "@constants@" @ONLY)

pi_add_program(pi-server main.cpp ${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp)
target_link_libraries(pi-server PRIVATE PkgConfig::PI_HTTPLIB OpenSSL::Crypto)
