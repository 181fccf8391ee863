cmake_minimum_required(VERSION 3.16)
project(htscope_examples C CXX)
find_package(htscope REQUIRED)

add_executable(decode decode.c)
target_link_libraries(decode htscope::htscope)

add_executable(round_trip round_trip.cpp)
target_compile_features(round_trip PRIVATE cxx_std_17)
target_link_libraries(round_trip htscope::static)
