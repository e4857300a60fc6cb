# pi_hub, the client of the Hugging Face hub. It is included as "hub/hub.hpp".
find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

add_library(pi_hub STATIC blob.cpp cache.cpp download.cpp http.cpp hub.cpp progress.cpp repository.cpp
                          selection.cpp settings.cpp tags.cpp)
target_include_directories(pi_hub PUBLIC ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(pi_hub PRIVATE pi::pi CURL::libcurl OpenSSL::Crypto)
