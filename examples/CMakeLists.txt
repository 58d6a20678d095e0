# Builds against an installed fatwood: cmake -S examples -B DIR -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.21)
project(fatwood_examples C)

find_package(fatwood 0.1 REQUIRED)

add_executable(blend blend.c)
target_link_libraries(blend PRIVATE fatwood::fatwood)

add_executable(blend_static blend.c)
target_link_libraries(blend_static PRIVATE fatwood::fatwood_static)
