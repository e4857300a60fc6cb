# pi-server. The files of its page become string constants, named as in page_js.
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(PI_HTTPLIB REQUIRED IMPORTED_TARGET cpp-httplib)

set(constants "")
foreach(kind html css js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/page.${kind})
  file(READ page/page.${kind} text)
  string(APPEND constants "constexpr const char* page_${kind} = R\"page(${text})page\";\n")
endforeach()
file(CONFIGURE OUTPUT page_files.inc CONTENT "@constants@" @ONLY)

pi_add_program(pi-server main.cpp)
target_include_directories(pi-server PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(pi-server PRIVATE PkgConfig::PI_HTTPLIB OpenSSL::Crypto)
