# Writes the operators' tables and fatwood/aten.h into `generated`. That happens at configure time,
# so that editors and linters find them, and again whenever a declaration changes.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
set(generated ${PROJECT_BINARY_DIR}/generated)
set(generator ${PROJECT_SOURCE_DIR}/tools/generate_operators.py)
file(GLOB_RECURSE declarations CONFIGURE_DEPENDS src/*.ops)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${generator} ${declarations})
execute_process(COMMAND ${Python_EXECUTABLE} ${generator} ${PROJECT_SOURCE_DIR}/src ${generated}
                COMMAND_ERROR_IS_FATAL ANY)
