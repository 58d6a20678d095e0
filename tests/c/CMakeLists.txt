find_library(CMOCKA_LIBRARY cmocka REQUIRED)

add_library(fatwood_harness STATIC harness.c runs.c)
target_link_libraries(fatwood_harness PUBLIC fatwood_static ${CMOCKA_LIBRARY} Threads::Threads m)
target_compile_definitions(fatwood_harness PRIVATE
  SLOWNESS=$<IF:$<BOOL:${CMAKE_CROSSCOMPILING_EMULATOR}>,3,1>)

file(GLOB tests CONFIGURE_DEPENDS test_*.c)
foreach(source ${tests})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE fatwood_harness)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
target_sources(test_device PRIVATE ${PROJECT_SOURCE_DIR}/backends/example/example.c)
