# Builds against an installed fatwood: cmake -S examples -B DIR -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.21)
project(fatwood_examples C)

find_package(fatwood 0.1 REQUIRED)

add_executable(blend blend.c)
target_link_libraries(blend PRIVATE fatwood::fatwood)

# The Python package has only the shared library.
if(TARGET fatwood::fatwood_static)
  add_executable(blend_static blend.c)
  target_link_libraries(blend_static PRIVATE fatwood::fatwood_static)
endif()

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE fatwood::fatwood)
