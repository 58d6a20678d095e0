# Gives the targets fatwood::fatwood (shared) and, except in a wheel, fatwood::fatwood_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/fatwood-targets.cmake)
