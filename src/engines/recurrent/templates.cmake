list(APPEND for_floats src/engines/recurrent/cells_tmpl.c)

# A cell's gates are long formulas that do not depend on each other, so gcc should interleave them.
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  set_source_files_properties(src/engines/recurrent/cells_tmpl.c PROPERTIES
    COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
endif()
